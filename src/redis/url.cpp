#include "redis/url.h"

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

Address parse_address(std::string_view text) {
  Address address;
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']')) {
    const std::optional<std::uint16_t> port = parse_port(text.substr(colon + 1));
    if (!port) throw bad_url("has a port that is no number from 1 to 65535");
    address.port = *port;
    text = text.substr(0, colon);
  }
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  address.host = bracketed ? text.substr(1, text.size() - 2) : text;
  if (address.host.empty() || (!bracketed && contains(text, ":"))) throw bad_url("has no host");
  return address;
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
  if (contains(text, "?")) throw bad_url("takes no options after a `?`");
  const std::size_t slash = std::min(text.find('/'), text.size());
  url.address = parse_address(text.substr(0, slash));
  if (slash + 1 < text.size()) {
    const std::optional<std::uint64_t> database = parse_unsigned(text.substr(slash + 1));
    if (!database) throw bad_url("has a database that is no number");
    url.database = *database;
  }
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
