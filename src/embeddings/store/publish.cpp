#include "embeddings/store/publish.h"

#include <algorithm>
#include <atomic>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/store/claim.h"
#include "embeddings/store/comparison.h"
#include "embeddings/store/crew.h"
#include "embeddings/store/health.h"

namespace tensorgraft::embeddings {
namespace {

/// How soon a lost claim or an eviction stops the writing.
constexpr std::chrono::milliseconds check_interval(100);
/// Besides the first and last of each table, one batch in so many is read back.
constexpr std::size_t sample_interval = 64;

class Publication {
 public:
  Publication(std::span<const Table> tables, Store& store, const ExportOptions& options)
      : tables_(tables),
        store_(store),
        options_(options),
        manifest_(describe(tables, options.layout, options.job)),
        crew_(store.client()) {
    manifest_.version = options.version;
    manifest_.ttl = options.ttl;
  }

  ExportResult run() {
    const std::optional<Manifest> begun =
        options_.resume ? find_resumable(store_, manifest_) : std::nullopt;
    if (begun) manifest_ = *begun;
    const Presence before = begun ? count_keys() : Presence{};
    const Health health(store_.client());
    health.require_room(store_, manifest_, before.missing_share);
    if (!begun) register_version(store_, manifest_);

    ExportResult result{store_.client().name(), manifest_.version, manifest_.infos(), 0,
                        health.notes()};
    if (options_.resume && !begun) result.notes.emplace_back("there was no export to resume");
    Claim claim(store_, manifest_, begun.has_value());
    try {
      result.rows_written = write(before, claim, health);
      read_back();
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
  struct Presence {
    /// For each batch, whether all its keys are there. Empty: none is.
    std::vector<char> whole{};
    double missing_share = 1;
  };

  TableKeys keys_of(const Batch& batch) const {
    return {store_.prefix(), manifest_, batch.table_id};
  }

  /// A key is written in one step, and only from equal tables, so one that is there is right.
  /// Asking the server, rather than a record of progress, also finds what it has lost since.
  Presence count_keys() {
    Pass pass(tables_, manifest_.tables, options_.job);
    Presence presence{std::vector<char>(pass.batches())};
    std::atomic<std::uint64_t> missing_bytes = 0;
    crew_.run(pass, [&](const Batch& batch, redis::Client& client) {
      const std::vector<std::int64_t> numbers = batch.read_key_numbers();
      const std::int64_t missing = std::ssize(numbers) - keys_of(batch).count(client, numbers);
      presence.whole[batch.number] = missing == 0 ? 1 : 0;
      missing_bytes +=
          std::min(missing * batch.table.rows_per_key, batch.rows) * row_bytes(batch.table);
    });
    presence.missing_share =
        static_cast<double>(missing_bytes) / std::max<std::uint64_t>(manifest_.bytes(), 1);
    return presence;
  }

  std::uint64_t write(const Presence& before, const Claim& claim, const Health& health) {
    Pass pass(tables_, manifest_.tables, options_.job);
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<redis::Clock::time_point> next_check = redis::Clock::now() + check_interval;
    crew_.run(pass, [&](const Batch& batch, redis::Client& client) {
      if (!before.whole.empty() && before.whole[batch.number] != 0) return;
      const std::vector<std::int64_t> numbers = batch.read_key_numbers();
      const Bytes values = batch.read_rows();
      if (redis::Clock::now() > next_check.load()) {
        health.check(client);
        claim.require_held(client);
        next_check = redis::Clock::now() + check_interval;
      }
      const auto left = claim.time_left();
      keys_of(batch).write(
          client, numbers, values,
          left ? std::optional(std::chrono::ceil<std::chrono::seconds>(*left)) : std::nullopt);
      rows += batch.rows;
    });
    pass.verify();
    health.check(store_.client());
    claim.require_held(store_.client());
    return rows;
  }

  /// A key-value table is read in full: nothing else would show that it has an id twice.
  void read_back() {
    Pass pass(tables_, manifest_.tables, options_.job);
    Comparison comparison;
    crew_.run(pass, [&](const Batch& batch, redis::Client& client) {
      const bool sampled = batch.number % sample_interval == 0 || batch.first_row == 0 ||
                           batch.first_row + batch.rows == batch.table.rows;
      if (sampled || options_.verify || batch.table.keyed()) {
        comparison.add(batch, keys_of(batch), client);
      }
    });
    for (const auto& [name, cause] : comparison.problems()) {
      const bool keyed = std::ranges::find(tables_, name, &Table::name)->ids.has_value();
      throw data_loss("reading back table {} found {}", in_quotes(name), cause)
          .with_hint(keyed ? "The checkpoint may hold that id twice" : "")
          .in_file(store_.client().name());
    }
  }

  /// Counting every key takes a good part of the time of writing it, so it is done only when a
  /// server may have lost some without saying so.
  void require_nothing_lost(const Health& health) {
    redis::Client& client = store_.client();
    if (health.check(client) && !client.was_disturbed() && !crew_.was_disturbed()) return;
    if (count_keys().missing_share > 0) {
      throw data_loss("the server has lost rows that it had accepted, as on a restart or eviction")
          .in_file(client.name());
    }
  }

  std::span<const Table> tables_;
  Store& store_;
  const ExportOptions& options_;
  Manifest manifest_;
  Crew crew_;
};

}  // namespace

ExportResult publish(std::span<const Table> tables, const std::string& url,
                     const ExportOptions& options) {
  if (!options.version.empty()) check_version_name(options.version);
  if (options.ttl && (options.ttl->count() < 1 || *options.ttl > std::chrono::years(100))) {
    throw invalid_argument("the time to live must lie between a second and 100 years");
  }
  Store store(url, options.redis, [&] {
    if (options.job.on_progress) options.job.on_progress({0, total_bytes(tables)});
  });
  // Before the source is read, which may take long.
  if (!options.version.empty() &&
      !(options.resume && store.exists(store.claim_key(options.version)))) {
    require_unused(store, options.version);
  }
  return Publication(tables, store, options).run();
}

}  // namespace tensorgraft::embeddings
