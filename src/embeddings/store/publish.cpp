#include "embeddings/store/publish.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/store/cluster_work.h"

namespace tensorgraft::embeddings {
namespace {

class Publication {
 public:
  Publication(std::span<const Table> tables, VersionStore& store, const ExportOptions& options,
              const Cluster* cluster)
      : store_(store),
        options_(options),
        manifest_(describe(tables, options.layout, options.job, cluster)),
        work_(cluster != nullptr
                  ? cluster_row_work(*cluster, manifest_, options.job)
                  : std::make_unique<LocalRowWork>(tables, manifest_, store, options)) {
    manifest_.version = options.version;
    manifest_.ttl = options.ttl;
  }

  ExportResult run() {
    const std::optional<Manifest> begun =
        options_.resume ? find_resumable(store_, manifest_) : std::nullopt;
    if (begun) manifest_ = *begun;
    const double missing = begun ? missing_share() : 1;
    const Health health(store_.client());
    health.require_room(store_, manifest_, missing);
    if (!begun) register_version(store_, manifest_);

    ExportResult result{store_.client().name(), manifest_.version, manifest_.infos(), 0,
                        health.notes()};
    if (options_.resume && !begun) result.notes.emplace_back("there was no export to resume");
    Claim claim(store_, manifest_, begun.has_value());
    try {
      result.rows_written = work_->write(claim, health);
      health.check(store_.client());
      claim.require_held(store_.client());
      work_->read_back();
      require_nothing_lost(health);
      if (options_.job.on_progress)
        options_.job.on_progress({manifest_.bytes(), manifest_.bytes()});
    } catch (Error& error) {
      error.with_hint(
          formatted("Version {} was not made live; --resume goes on with it, and "
                    "`embeddings prune` removes it",
                    in_quotes(manifest_.version)));
      throw;
    }
    try {
      claim.publish();
    } catch (Error& error) {
      error.with_hint(formatted("`embeddings versions` tells whether version {} went live",
                                in_quotes(manifest_.version)));
      throw;
    }
    return result;
  }

 private:
  double missing_share() {
    return static_cast<double>(work_->count_missing()) /
           static_cast<double>(std::max<std::uint64_t>(manifest_.bytes(), 1));
  }

  /// Counting every key takes a good part of the time of writing it, so it is done only when a
  /// server may have lost some without saying so.
  void require_nothing_lost(const Health& health) {
    redis::Client& client = store_.client();
    if (health.check(client) && !client.was_disturbed() && !work_->was_disturbed()) return;
    if (missing_share() > 0) {
      throw data_loss("the server has lost rows that it had accepted, as on a restart or eviction")
          .in_file(client.name());
    }
  }

  VersionStore& store_;
  const ExportOptions& options_;
  Manifest manifest_;
  std::unique_ptr<RowWork> work_;
};

}  // namespace

ExportResult publish(std::span<const Table> tables, const std::string& url,
                     const ExportOptions& options, const Cluster* cluster) {
  if (!options.version.empty()) check_version_name(options.version);
  if (options.ttl && (options.ttl->count() < 1 || *options.ttl > std::chrono::years(100))) {
    throw invalid_argument("the time to live must lie between a second and 100 years");
  }
  VersionStore store(url, options.redis, [&] {
    if (options.job.on_progress) options.job.on_progress({0, total_bytes(tables)});
  });
  // Before the source is read, which may take long.
  if (!options.version.empty() &&
      !(options.resume && store.exists(store.claim_key(options.version)))) {
    require_unused(store, options.version);
  }
  return Publication(tables, store, options, cluster).run();
}

}  // namespace tensorgraft::embeddings
