#include "embeddings/store/claim.h"

#include <algorithm>
#include <random>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::embeddings {
namespace {

using std::chrono::milliseconds;

/// The manifest expires this long before the first rows, so that it never lists an expired row.
constexpr milliseconds manifest_lead(100);
/// A failed export has often waited out the whole time-out already.
constexpr milliseconds abandon_timeout(1000);

/// The TTL of the empty claim that protects a version between its registration and its real claim.
constexpr std::string_view first_claim_seconds = "60";

/// How `begun` differs from `wanted`. Empty when both exports write the same keys and values.
std::string difference(const Manifest& begun, const Manifest& wanted, bool is_delta) {
  if (begun.layout != wanted.layout) return formatted("with --layout {}", name_of(begun.layout));
  if (begun.ttl != wanted.ttl) {
    return begun.ttl ? formatted("with --ttl {}", begun.ttl->count()) : "without --ttl";
  }
  if (begun.was_staged && !wanted.was_staged) return "with --stage";
  if (begun.keeps_rows != wanted.keeps_rows || (!begun.base.empty() && !is_delta))
    return is_delta ? "without --delta" : "with --delta";
  if (!std::ranges::equal(begun.tables, wanted.tables, {}, &TableInfo::name, &TableInfo::name)) {
    return "from another source: it has other tables";
  }
  const auto is_alike = [](const StoredTable& old, const StoredTable& now) {
    const auto content = [](const StoredTable& table) {
      return std::tie(table.role, table.dtype, table.rows, table.dim, table.strategy, table.shape,
                      table.rows_per_key, table.crc32c);
    };
    return content(old) == content(now) && (!old.digest || old.digest == now.digest);
  };
  const auto other = std::ranges::mismatch(begun.tables, wanted.tables, is_alike).in1;
  if (other == begun.tables.end()) return "";
  return formatted("from another source, cast or partition strategy: {} differs", other->title());
}

bool is_in_use(VersionStore& store, const std::string& version) {
  return store.client().call({"HEXISTS", store.registry_key(), version}).integer() > 0 ||
         store.exists(store.manifest_key(version)) || store.live() == version;
}

bool try_to_register(VersionStore& store, const Manifest& manifest) {
  const std::string& version = manifest.version;
  if (is_in_use(store, version)) return false;
  // A prune takes a registered version without a claim for one that has expired.
  for (const std::string& key : {store.running_key(version), store.claim_key(version)})
    store.client().call({"SET", key, "", "NX", "EX", first_claim_seconds});
  const std::string summary = manifest.serialize_summary();
  return store.client().call({"HSETNX", store.registry_key(), version, summary}).integer() == 1;
}

Error name_taken_error(VersionStore& store, const std::string& version) {
  const VersionState state = store.state_of(version);
  std::string why = "has expired, and keeps its name until it is pruned";
  if (state == VersionState::complete) why = "is published already, and is never written again";
  if (state == VersionState::unfinished)
    why = "is claimed by an unfinished export. If that has ended, go on with --resume";
  for (const Manifest& other : store.registered()) {
    if (state == VersionState::expired && std::ranges::count(other.depends_on, version) > 0)
      why = formatted("is gone, but keeps its name while version {} shares its rows",
                      in_quotes(other.version));
  }
  return already_exists("version {} {}", in_quotes(version), why)
      .with_hint("Choose another --version")
      .in_file(store.client().name());
}

}  // namespace

std::optional<Manifest> find_resumable(VersionStore& store, const Manifest& wanted, bool is_delta) {
  const std::vector<Manifest> all = store.registered();
  const auto begun = wanted.version.empty() && !all.empty()
                         ? all.end() - 1
                         : std::ranges::find(all, wanted.version, &Manifest::version);
  if (begun == all.end() || !store.exists(store.claim_key(begun->version))) return std::nullopt;
  if (const std::string how = difference(*begun, wanted, is_delta); !how.empty()) {
    throw invalid_argument("cannot resume version {}, which was begun {}",
                           in_quotes(begun->version), how)
        .in_file(store.client().name());
  }
  return *begun;
}

void require_unused(VersionStore& store, const std::string& version) {
  if (is_in_use(store, version)) throw name_taken_error(store, version);
}

void begin_version(VersionStore& store, Manifest& manifest) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  manifest.started = std::chrono::floor<std::chrono::microseconds>(now).count();
  const std::vector<Manifest> earlier = store.registered();
  manifest.sequence = earlier.empty() ? 1 : earlier.back().sequence + 1;
}

void register_version(VersionStore& store, Manifest& manifest) {
  manifest.created = time_now();
  const bool named = !manifest.version.empty();
  for (std::int64_t time = manifest.created.time_since_epoch().count();; ++time) {
    if (!named) manifest.version = std::to_string(time);
    if (try_to_register(store, manifest)) return;
    if (named) throw name_taken_error(store, manifest.version);
  }
}

Claim::Claim(VersionStore& store, const Manifest& manifest)
    : store_(store), manifest_(manifest), key_(store.claim_key(manifest.version)) {}

Claim Claim::shared(VersionStore& store, const Manifest& manifest, std::string token) {
  Claim claim(store, manifest);
  claim.token_ = std::move(token);
  if (manifest.ttl) {
    // Counted from the arrival of the reply, so that no row expires before the driver's manifest.
    const milliseconds left = store.time_left(claim.key_).value_or(milliseconds(0));
    claim.expiry_ = redis::Clock::now() + left;
  }
  claim.require_held(store.client());
  return claim;
}

Claim::Claim(VersionStore& store, const Manifest& manifest, bool resumed) : Claim(store, manifest) {
  std::random_device random;
  token_ = formatted("{:08x}{:08x}{:08x}", random(), random(), random());
  if (manifest.ttl) {
    expiry_ = redis::Clock::now();
    *expiry_ += resumed ? store.time_left(key_).value_or(milliseconds(0)) : *manifest.ttl;
  }
  store.set(store.running_key(manifest.version), "", time_left());
  // A claim that a prune has deleted meanwhile must not come back.
  const std::optional<milliseconds> left = time_left();
  left ? store.client().call({"SET", key_, token_, "XX", "PX", std::to_string(left->count())})
       : store.client().call({"SET", key_, token_, "XX"});
  require_held(store.client());
}

std::optional<milliseconds> Claim::time_left() const {
  if (!expiry_) return std::nullopt;
  const auto left = std::chrono::floor<milliseconds>(*expiry_ - redis::Clock::now());
  if (left <= manifest_lead) {
    throw limit_exceeded("the version expired before its export was done. Give a longer --ttl");
  }
  return left;
}

std::optional<std::chrono::seconds> Claim::row_ttl() const {
  const std::optional<milliseconds> left = time_left();
  if (!left || manifest_.keeps_rows) return std::nullopt;
  return std::chrono::ceil<std::chrono::seconds>(*left);
}

void Claim::require_held(redis::Client& client) const {
  const redis::Reply holder = client.call({"GET", key_});
  if (!holder.is_nil() && holder.text() == token_) return;
  if (!holder.is_nil()) {
    throw already_exists("another export has resumed this version").in_file(client.name());
  }
  // Register the version again, so that rows written after a prune or a restart can be pruned.
  const std::string registry = store_.registry_key();
  client.ask(client.owner_of(registry),
             {"HSETNX", registry, manifest_.version, manifest_.serialize_summary()});
  time_left();  // Throws a better error if the claim has merely expired.
  throw data_loss(
      "the export's claim is gone: the server restarted or dropped it, or the version was pruned")
      .in_file(client.name());
}

void Claim::complete() {
  require_held(store_.client());
  const std::optional<milliseconds> left = time_left();
  store_.set(store_.manifest_key(manifest_.version), manifest_.serialize(),
             left ? std::optional(*left - manifest_lead) : std::nullopt);
}

void Claim::publish(const std::function<void(const History&)>& approve) {
  require_held(store_.client());
  History::make_live(store_, {.to = manifest_,
                              .is_rollback = false,
                              .require_whole = [&] { require_complete(); },
                              .approve = approve});
  release();
}

void Claim::stage() {
  require_held(store_.client());
  store_.set(store_.staged_key(manifest_.version), "", time_left());
  require_complete();
  release();
}

void Claim::require_complete() {
  // A prune deletes the claim first. If it is gone, the prune may have missed the new manifest.
  if (!store_.exists(key_)) {
    store_.remove(store_.manifest_key(manifest_.version));
    require_held(store_.client());
  }
  store_.require_published(manifest_.version);
}

void Claim::release() {
  store_.remove(key_);
  store_.remove(store_.running_key(manifest_.version));
}

void Claim::abandon() const {
  redis::Client client = store_.client().sibling(abandon_timeout);
  const auto holds = [&](const std::string& key, const std::string& value) {
    const redis::Reply reply = client.call({"GET", key});
    return !reply.is_nil() && reply.text() == value;
  };
  try {
    if (!holds(key_, token_) || holds(store_.pointer_key(), manifest_.version)) return;
    // Only deletions, since the failure may be that the server is full.
    client.call({"DEL", store_.manifest_key(manifest_.version)});
    client.call({"DEL", store_.running_key(manifest_.version)});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the export's own error is reported.
  }
}

}  // namespace tensorgraft::embeddings
