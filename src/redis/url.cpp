#include "redis/url.h"

#include <openssl/err.h>
#include <openssl/http.h>

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::redis {
namespace {

Error bad_url(std::string_view cause) {
  return invalid_argument(
      "the URL {}. Write redis://[user:password@]host[:port][/database], or rediss:// for TLS",
      cause);
}

bool is_scheme(std::string_view word) {
  return word == "redis" || word == "rediss" || word == "valkey" || word == "valkeys";
}

/// A `%` that starts no escape stands for itself, as in other clients.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = 0;
    const bool escape = text[i] == '%' && i + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

/// Reads `host[:port][/database]`. OpenSSL does so, since Debian has no static uriparser.
void parse_location(std::string_view text, Url& url) {
  char* host = nullptr;
  char* port = nullptr;
  char* path = nullptr;
  if (OSSL_parse_url(formatted("redis://{}", text).c_str(), nullptr, nullptr, &host, &port, nullptr,
                     &path, nullptr, nullptr) != 1) {
    ERR_clear_error();
    throw bad_url("has an invalid host or port");
  }
  const std::string name = host;
  const std::optional<std::uint16_t> port_number = parse_port(port);
  const std::optional<std::uint64_t> database = parse_unsigned(path[1] == 0 ? "0" : path + 1);
  for (char* part : {host, port, path}) OPENSSL_free(part);

  url.address.host = name.starts_with('[') ? name.substr(1, name.size() - 2) : name;
  if (url.address.host.empty()) throw bad_url("has no host");
  if (!port_number && text.substr(name.size()).starts_with(':'))
    throw bad_url("has an invalid host or port");
  if (!database) throw bad_url("has a database that is no number");
  url.address.port = port_number.value_or(url.address.port);
  url.database = *database;
}

}  // namespace

std::string Address::text() const {
  return contains(host, ":") ? formatted("[{}]:{}", host, port) : formatted("{}:{}", host, port);
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
  const std::optional<std::uint64_t> port = parse_unsigned(text);
  if (!port || *port == 0 || *port > UINT16_MAX) return std::nullopt;
  return *port;
}

Url Url::parse(std::string_view text) {
  const std::size_t mark = text.find("://");
  const std::string scheme = lowercase(text.substr(0, mark));
  if (mark == std::string_view::npos || !is_scheme(scheme)) {
    throw bad_url("does not start with redis://");
  }
  text.remove_prefix(mark + 3);
  Url url;
  url.tls = scheme == "rediss" || scheme == "valkeys";
  // The last `@`, so that a password needs no escapes.
  if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::size_t colon = std::min(text.find(':'), at);
    url.user = percent_decoded(text.substr(0, colon));
    if (colon < at) url.password = percent_decoded(text.substr(colon + 1, at - colon - 1));
    text.remove_prefix(at + 1);
  }
  if (contains(text, "?") || contains(text, "#"))
    throw bad_url("takes no options after `?` or `#`");
  parse_location(text, url);
  return url;
}

std::string Url::shown(const Address& node) const {
  return formatted("{}://{}{}", tls ? "rediss" : "redis", node.text(),
                   database > 0 ? formatted("/{}", database) : "");
}

bool has_redis_scheme(std::string_view text) {
  return contains(text, ":") && is_scheme(lowercase(text.substr(0, text.find(':'))));
}

bool looks_like_server(std::string_view destination) {
  if (!contains(destination, ":")) return false;
  const bool host_and_port =
      !contains(destination, "/") && parse_port(last_segment(destination, ':')).has_value();
  return host_and_port || has_redis_scheme(destination);
}

}  // namespace tensorgraft::redis
