#include "embeddings/publish/delivery.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/delta/base.h"
#include "embeddings/versions/removal.h"
#include "redis/bulk.h"

namespace tensorgraft::embeddings {

std::uint64_t Delivery::run(bool is_resumed,
                            const std::function<void(const History&)>& approve) const {
  Claim claim(store, manifest, is_resumed);
  bool may_be_live = false;
  try {
    if (base != nullptr) require_base(store, *base);
    std::uint64_t rows = work.write(claim, health);
    if (is_resumed && has_stray_ids()) rows = rewrite(claim);
    complete(claim);
    if (options.stage) {
      claim.stage();
    } else {
      claim.publish([&](const History& history) {
        approve(history);
        may_be_live = true;
      });
    }
    return rows;
  } catch (Error& error) {
    const std::string version = in_quotes(manifest.version);
    if (may_be_live) {
      error.with_hint(
          formatted("`embeddings versions` tells whether version {} went live", version));
      throw;
    }
    claim.abandon();
    error.with_hint(
        formatted("Version {} was not made live; --resume goes on with it, and "
                  "`embeddings prune --version {}` removes it",
                  version, shell_word(manifest.version)));
    throw;
  }
}

/// If the source changed under an earlier attempt, that may have written ids which it lacks now.
bool Delivery::has_stray_ids() const {
  const std::vector<StoredTable>& tables = manifest.tables;
  if (std::ranges::none_of(tables, &StoredTable::keyed)) return false;
  std::vector<std::int64_t> counts;
  redis::repeat_until_unbroken(store.client(), [&] {
    counts.assign(tables.size(), 0);
    walk_keys(store, {manifest.version}, [&](const std::vector<ParsedKey>& keys) {
      for (const ParsedKey& key : keys) {
        if (key.kind == KeyKind::row && key.table < counts.size()) ++counts[key.table];
      }
    });
  });
  for (std::size_t id = 0; id < tables.size(); ++id) {
    if (tables[id].keyed() && counts[id] > manifest.own_layer(id).rows) return true;
  }
  return false;
}

/// Nothing tells a stray id from the others, so all rows go.
std::uint64_t Delivery::rewrite(const Claim& claim) const {
  claim.require_held(store.client());
  redis::repeat_until_unbroken(store.client(),
                               [&] { delete_table_keys(store, {manifest.version}); });
  work.count_unwritten();
  return work.write(claim, health);
}

/// Makes sure that the written rows are on every primary and replica, and writes the manifest.
void Delivery::complete(Claim& claim) const {
  health.check(store.client());
  claim.require_held(store.client());
  try {
    work.read_back(base != nullptr && health.has_restarted_since(base->servers));
    require_nothing_lost();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::data_loss) throw;
    // Keys that a prune has taken meanwhile are no fault of the server.
    claim.require_held(store.client());
    if (base == nullptr) throw;
    remove_versions(store, {manifest.version});
    throw BaseIsDamaged{error.cause()};
  }
  if (options.job.on_progress) options.job.on_progress({manifest.bytes(), manifest.bytes()});
  claim.complete();
  const std::uint64_t lost_connections = store.client().lost_connections();
  Auditor auditor(options.accept);
  health.await_replicas(store.client(), auditor);
  auditor.require_closed();
  if (store.client().lost_connections() > lost_connections) require_nothing_lost();
}

/// Counting every key takes a good part of the time of writing it, so it is done only when a
/// server may have lost some without saying so.
void Delivery::require_nothing_lost() const {
  redis::Client& client = store.client();
  if (health.check(client) && !client.was_disturbed() && !work.was_disturbed()) return;
  if (work.count_missing() > 0) {
    throw data_loss("the server has lost rows that it had accepted, as on a restart or eviction")
        .in_file(client.name());
  }
}

}  // namespace tensorgraft::embeddings
