#include "embeddings/store/store.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::embeddings {
namespace {

std::string password_of(const RedisOptions& options) {
  if (!options.password.empty()) return options.password;
  for (const char* variable : {"TENSORGRAFT_REDIS_PASSWORD", "REDISCLI_AUTH"}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

redis::Client connect(const std::string& url, const RedisOptions& options,
                      std::function<void()> on_wait) {
  if (options.prefix.empty()) throw invalid_argument("the prefix is empty");
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::years(1)) {
    throw invalid_argument("the time-out must lie between a millisecond and a year");
  }
  redis::Endpoint endpoint{redis::Url::parse(url), std::nullopt};
  if (endpoint.url.password.empty()) endpoint.url.password = password_of(options);
  if (endpoint.url.tls) {
    endpoint.tls.emplace(options.ca_file, options.cert_file, options.key_file);
  } else if (!(options.ca_file + options.cert_file + options.key_file).empty()) {
    throw invalid_argument("certificates are given, but the URL is not for TLS. Write rediss://");
  }
  return {std::move(endpoint), {options.timeout, std::move(on_wait)}};
}

std::optional<std::string> text_if_any(const redis::Reply& reply) {
  return reply.is_nil() ? std::nullopt : std::optional(reply.text());
}

}  // namespace

void check_version_name(std::string_view version) {
  if (version.empty() || version.find_first_of(":{}") != std::string_view::npos ||
      printable(version) != version) {
    throw invalid_argument("a version is plain text without `:` or braces, unlike {}",
                           in_quotes(version));
  }
}

VersionStore::VersionStore(const std::string& url, const RedisOptions& options,
                           std::function<void()> on_wait)
    : prefix_(options.prefix), client_(connect(url, options, std::move(on_wait))) {}

std::string VersionStore::key_of(std::string_view version, std::string_view record) const {
  return formatted("{}:{}:{}", prefix_, version, record);
}

std::optional<std::string> VersionStore::get(std::string_view key) {
  return text_if_any(client_.call({"GET", key}));
}

std::optional<std::chrono::milliseconds> VersionStore::time_left(std::string_view key) {
  const std::chrono::milliseconds left(client_.call({"PTTL", key}).integer());
  return left.count() < 0 ? std::nullopt : std::optional(left);
}

void VersionStore::set(std::string_view key, std::string_view value,
                       std::optional<std::chrono::milliseconds> ttl) {
  if (ttl) {
    client_.call({"SET", key, value, "PX", std::to_string(std::max<long>(ttl->count(), 1))});
  } else {
    client_.call({"SET", key, value});
  }
}

std::optional<std::string> VersionStore::served() {
  std::optional<std::string> name = live();
  if (!name || exists(manifest_key(*name))) return name;
  // A prune that has lost a race with a switch deletes the manifest for a moment.
  const std::optional<std::string> text = summary_text(*name);
  const Manifest summary = text ? parse(*text) : Manifest();
  const bool has_expired =
      summary.keeps_rows && summary.ttl && time_now() >= summary.created + *summary.ttl;
  return has_expired ? std::nullopt : name;
}

VersionState VersionStore::state_of(std::string_view version) {
  // An export writes the manifest before it gives up the claim, so the claim is read first.
  const bool claimed = exists(claim_key(version));
  if (exists(manifest_key(version))) return VersionState::complete;
  return claimed ? VersionState::unfinished : VersionState::expired;
}

std::vector<Manifest> VersionStore::registered() {
  std::vector<Manifest> manifests;
  const redis::Reply fields = client_.call({"HGETALL", registry_key()});
  for (std::size_t i = 1; i < fields.items().size(); i += 2) {
    manifests.push_back(parse(fields.items()[i].text()));
  }
  // The node that has the list may have come back from an older snapshot than the others.
  if (const auto name = live();
      name && std::ranges::count(manifests, *name, &Manifest::version) == 0) {
    if (const auto text = get(manifest_key(*name))) manifests.push_back(parse(*text));
  }
  std::ranges::sort(manifests, &Manifest::began_before);
  return manifests;
}

std::optional<std::string> VersionStore::summary_text(std::string_view version) {
  return text_if_any(client_.call({"HGET", registry_key(), version}));
}

std::string VersionStore::published_text(const std::string& version) {
  const std::optional<std::string> name = version.empty() ? live() : version;
  if (!name) {
    throw not_found("no version is live under the prefix {}", in_quotes(prefix_))
        .in_file(client_.name());
  }
  check_version_name(*name);
  if (std::optional<std::string> text = get(manifest_key(*name))) return std::move(*text);
  if (!version.empty() && !summary_text(version)) throw no_such_version(version);
  throw not_found("version {} {}", in_quotes(*name),
                  exists(claim_key(*name)) ? "is incomplete: its export has not finished"
                                           : "has expired or was removed")
      .in_file(client_.name());
}

Error VersionStore::no_such_version(const std::string& version) {
  std::vector<std::string> names;
  for (const Manifest& manifest : registered()) names.push_back(manifest.version);
  std::ranges::reverse(names);
  return not_found("there is no version {} under the prefix {}", in_quotes(version),
                   in_quotes(prefix_))
      .with_hint(names.empty() ? "" : "It has " + some_of(names))
      .in_file(client_.name());
}

Manifest VersionStore::parse(std::string_view text) const {
  return within_file(client_.name(), [&] {
    Manifest manifest = Manifest::parse(text);
    check_version_name(manifest.version);
    std::ranges::for_each(manifest.depends_on, check_version_name);
    return manifest;
  });
}

}  // namespace tensorgraft::embeddings
