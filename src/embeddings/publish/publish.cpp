#include "embeddings/publish/publish.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/delta/base.h"
#include "embeddings/publish/cluster_work.h"
#include "embeddings/publish/delivery.h"
#include "embeddings/publish/repeat.h"
#include "embeddings/read/comparison.h"
#include "embeddings/versions/census.h"
#include "embeddings/versions/removal.h"
#include "embeddings/versions/succession.h"
#include "embeddings/versions/switches.h"

namespace tensorgraft::embeddings {
namespace {

/// The steps of an export that decide what to write, if anything.
class Publication {
 public:
  Publication(std::span<const SourceTable> tables, const Provenance& provenance,
              VersionStore& store, const ExportOptions& options, const Cluster* cluster)
      : tables_(tables),
        store_(store),
        options_(options),
        cluster_(options.delta ? nullptr : cluster),
        manifest_(lay_out_all(tables, options.layout)),
        spool_(options.job.max_memory / 4),
        work_(cluster_ != nullptr
                  ? cluster_row_work(*cluster_, manifest_, options.job)
                  : std::make_unique<LocalRowWork>(tables, manifest_, changes_, store, options)) {
    manifest_.version = options.version;
    manifest_.ttl = options.ttl;
    manifest_.keeps_rows = options.delta && options.ttl;
    manifest_.was_staged = options.stage;
    manifest_.provenance = provenance;
    if (cluster != cluster_) notes_.emplace_back("a delta is made by this process, not by workers");
  }

  /// Makes it a full export, for this reason.
  void share_nothing(const std::string& reason) {
    notes_.push_back(reason + ", so all is exported again");
    shares_nothing_ = true;
  }

  ExportResult run() {
    const std::string& name = options_.version;
    const bool is_resumable = options_.resume && store_.exists(store_.claim_key(name));
    const bool may_repeat = !name.empty() && store_.exists(store_.manifest_key(name));
    if (!name.empty() && !is_resumable && !may_repeat) require_unused(store_, name);
    // Reading the source may take long, so the version is ordered and audited first. The audit of
    // an export that may resume or repeat another has to wait until the source's checksums are
    // known.
    begin_version(store_, manifest_);
    if (!options_.resume && !may_repeat) audit(History(store_), ServerHealth(store_.client()));
    RowDigests digests(manifest_, spool_);
    manifest_.tables = survey(tables_, options_, cluster_, digests.sink()).tables;

    if (const std::optional<Version> earlier = whole_repeated_version()) return repeat(*earlier);
    if (!name.empty() && !is_resumable) require_unused(store_, name);
    const bool is_resumed = options_.resume && resume();
    if (manifest_.keeps_rows && !options_.dry_run) remove_expired();
    const ServerHealth health(store_.client());
    audit(History(store_), health);
    manifest_.servers = health.fingerprint();
    if (cluster_ == nullptr) plan_changes(digests, is_resumed);
    health.require_room(store_, manifest_, is_resumed ? share_of(work_->count_unwritten()) : 1);
    std::ranges::copy(health.notes(), std::back_inserter(notes_));
    if (options_.dry_run) return result(ExportOutcome::planned, manifest_.own_rows());

    if (!is_resumed) register_version(store_, manifest_);
    const Manifest* base = base_ && !manifest_.depends_on.empty() ? &*base_ : nullptr;
    const std::uint64_t rows = Delivery{store_, manifest_, base, *work_, health, options_}.run(
        is_resumed, [&](const History& history) { audit(history, ServerHealth(store_.client())); });
    return result(options_.stage ? ExportOutcome::staged : ExportOutcome::exported, rows);
  }

 private:
  ExportResult result(ExportOutcome outcome, std::uint64_t rows_written) const {
    ExportResult result = result_of(manifest_, store_.client().name());
    result.outcome = outcome;
    result.rows_written = rows_written;
    result.notes = notes_;
    return result;
  }

  /// The live version and the server's settings can change, so this runs again before the switch.
  void audit(const History& history, const ServerHealth& health) const {
    Auditor auditor(options_.accept);
    std::vector<std::string> override_flags{"--resume", accept_flag("run")};
    if (!manifest_.version.empty())
      override_flags.push_back("--version " + shell_word(manifest_.version));
    if (!options_.stage) check_succession(manifest_, history, override_flags, auditor);
    check_strategies(tables_, history, auditor);
    health.check_eviction(manifest_, auditor);
    auditor.require_closed();
  }

  /// The version that this export would only repeat, unless that has lost rows: exporting a source
  /// again is also how a damaged version is replaced.
  std::optional<Version> whole_repeated_version() {
    if (options_.force && options_.version.empty()) return std::nullopt;
    std::optional<Version> earlier = find_repeated(store_, manifest_);
    if (!earlier) return std::nullopt;
    const VersionReader reader(store_, earlier->name);
    std::optional<std::string> loss = find_loss(store_, reader);
    if (!loss && (options_.verify ||
                  ServerHealth(store_.client()).has_restarted_since(reader.manifest().servers))) {
      Comparison comparison(reader);
      comparison.add_all(tables_, store_.client(), options_.job);
      loss = comparison.first_problem();
    }
    if (!loss) return earlier;
    if (!options_.version.empty()) {
      throw data_loss("{}", *loss)
          .with_hint("Choose another --version")
          .in_file(store_.client().name());
    }
    // A version that was rolled back does not come back because it has lost a key.
    if (earlier->rejected) return earlier;
    share_nothing(*loss);
    return std::nullopt;
  }

  ExportResult repeat(const Version& earlier) {
    manifest_.version = earlier.name;
    manifest_.base = earlier.base;
    if (earlier.staged && !options_.stage) {
      promote(store_, earlier.name, options_.accept, options_.dry_run);
      return result(options_.dry_run ? ExportOutcome::planned : ExportOutcome::exported, 0);
    }
    if (earlier.staged && version_to_promote(VersionList(store_)) != earlier.name)
      notes_.emplace_back("it is not the newest version, so `promote` needs its name");
    if (!earlier.live && !earlier.staged) {
      notes_.push_back(formatted(
          "version {} {}, and stays so. `embeddings rollback --version {}` makes it live",
          in_quotes(earlier.name), earlier.rejected ? "was rolled back" : "is no longer live",
          shell_word(earlier.name)));
    }
    return result(ExportOutcome::repeated, 0);
  }

  /// Takes over the records of the unfinished version, if there is one.
  bool resume() {
    std::optional<Manifest> begun = find_resumable(store_, manifest_, options_.delta);
    if (!begun) {
      notes_.emplace_back("there was no export to resume");
      return false;
    }
    const Provenance& given = manifest_.provenance;
    if (begun->provenance.metadata != given.metadata ||
        (options_.step && begun->provenance.step != given.step))
      notes_.emplace_back("the version keeps the step and the metadata that it was begun with");
    begun->tables = std::move(manifest_.tables);
    manifest_ = std::move(*begun);
    return true;
  }

  void plan_changes(const RowDigests& digests, bool is_resumed) {
    if (options_.delta && !shares_nothing_ && (!is_resumed || !manifest_.base.empty())) {
      Base base = find_base(store_, manifest_.base, manifest_.servers);
      base_ = std::move(base.manifest);
      if (!base_) notes_.push_back("this is a full export, since " + base.reason_for_none);
    }
    const std::vector<std::string> registered = manifest_.depends_on;
    changes_ = find_changes(tables_, digests, base_ ? &*base_ : nullptr, store_, spool_, manifest_);
    std::ranges::copy(changes_.notes, std::back_inserter(notes_));
    if (is_resumed && manifest_.depends_on != registered) {
      throw invalid_argument("cannot resume version {}, since its base is no longer as it was",
                             in_quotes(manifest_.version))
          .with_hint("Export without --resume, under another name")
          .in_file(store_.client().name());
    }
  }

  double share_of(std::uint64_t bytes) const {
    return static_cast<double>(bytes) /
           static_cast<double>(std::max<std::uint64_t>(manifest_.bytes(), 1));
  }

  void remove_expired() {
    try {
      remove_expired_deltas(store_);
    } catch (const Error& error) {
      notes_.push_back("the rows of expired versions were not all removed: " + error.cause());
    }
  }

  std::span<const SourceTable> tables_;
  VersionStore& store_;
  const ExportOptions& options_;
  const Cluster* cluster_;
  Manifest manifest_;
  Spool spool_;
  Changes changes_;
  std::unique_ptr<RowWork> work_;
  std::optional<Manifest> base_;
  bool shares_nothing_ = false;
  std::vector<std::string> notes_;
};

}  // namespace

ExportResult publish(std::span<const SourceTable> tables, const Provenance& provenance,
                     const std::string& url, const ExportOptions& options, const Cluster* cluster) {
  if (!options.version.empty()) check_version_name(options.version);
  if (options.ttl && (options.ttl->count() < 1 || *options.ttl > std::chrono::years(100))) {
    throw invalid_argument("the time to live must lie between a second and 100 years");
  }
  VersionStore store(url, options.redis, [&] {
    if (options.job.on_progress) options.job.on_progress({0, total_bytes(tables)});
  });
  try {
    return Publication(tables, provenance, store, options, cluster).run();
  } catch (const BaseIsDamaged& damage) {
    Publication again(tables, provenance, store, options, cluster);
    again.share_nothing(damage.cause);
    return again.run();
  }
}

}  // namespace tensorgraft::embeddings
