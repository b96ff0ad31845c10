#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "base/errors.h"
#include "base/fork_guard.h"
#include "base/text.h"
#include "embeddings/read/lookup.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::size_t kept_descriptions = 64;
/// A lookup starts again whenever its version is removed under it, but not without end.
constexpr int most_restarts = 8;

}  // namespace

struct Reader::State {
  /// What the accessors of a Reader refer to.
  struct Description {
    std::string version;
    Provenance provenance;
    std::vector<TableInfo> tables;
  };

  struct SharedConnection {
    std::mutex mutex;
    VersionStore store;

    SharedConnection(const std::string& url, const RedisOptions& redis) : store(url, redis) {}
  };

  State(std::shared_ptr<SharedConnection> shared, std::shared_ptr<const VersionReader> first,
        bool follows_live)
      : connection(std::move(shared)), follows(follows_live) {
    move_to(std::move(first));
  }

  static std::shared_ptr<State> open(const std::string& url, const std::string& version,
                                     const RedisOptions& redis, bool follows) {
    const auto connection = std::make_shared<SharedConnection>(url, redis);
    return std::make_shared<State>(connection, open_version(connection->store, version), follows);
  }

  void move_to(std::shared_ptr<const VersionReader> next) {
    const Manifest& manifest = next->manifest();
    if (current && current->manifest().identity() == manifest.identity()) return;
    const std::scoped_lock lock(descriptions_mutex);
    descriptions.push_back({manifest.version, manifest.provenance, manifest.infos()});
    if (descriptions.size() > kept_descriptions + 1) descriptions.pop_front();
    current = std::move(next);
  }

  const Description& description() {
    const ForkGuard no_fork;
    const std::scoped_lock lock(descriptions_mutex);
    return descriptions.back();
  }

  /// Returns what `job` makes of one version. A following reader tries the version that it has, and
  /// learns in the same round trip whether that is still live. If not, the job runs again.
  template <typename Job>
  auto read(const Job& job) {
    const ForkGuard no_fork;
    const std::scoped_lock lock(connection->mutex);
    VersionStore& store = connection->store;
    for (int restarts = 0;; ++restarts) {
      const std::shared_ptr<const VersionReader> tried = current;
      try {
        Lookups lookups(*tried, store.client(), follows && restarts == 0);
        auto result = job(lookups);
        if (!lookups.is_outdated()) return result;
        move_to(open_version(store, ""));
      } catch (const Error& error) {
        // The live version may have the table, or the rows, that this one lacks.
        if (!follows || error.kind() == ErrorKind::io || restarts == most_restarts) throw;
        move_to(open_version(store, ""));
        if (current == tried) throw;
      }
    }
  }

  const std::shared_ptr<SharedConnection> connection;
  const bool follows;
  /// Guarded by the connection's mutex.
  std::shared_ptr<const VersionReader> current;
  std::mutex descriptions_mutex;
  /// The last describes `current`.
  std::deque<Description> descriptions;
};

Reader::Reader(const std::string& url, const std::string& version, const RedisOptions& redis)
    : state_(State::open(url, version, redis, false)) {}

Reader Reader::following(const std::string& url, const RedisOptions& redis) {
  return Reader(State::open(url, "", redis, true));
}

Reader Reader::snapshot() const {
  if (!state_->follows) return *this;
  return state_->read([&](Lookups& lookups) {
    lookups.confirm();
    return Reader(std::make_shared<State>(state_->connection, state_->current, false));
  });
}

const std::string& Reader::version() const { return state_->description().version; }

const Provenance& Reader::provenance() const { return state_->description().provenance; }

const std::vector<TableInfo>& Reader::tables() const { return state_->description().tables; }

const TableInfo& Reader::table(std::string_view name) const {
  const State::Description& description = state_->description();
  const auto found = std::ranges::find(description.tables, name, &TableInfo::name);
  if (found != description.tables.end()) return *found;
  throw no_such_table(description.version, description.tables, name);
}

Rows Reader::lookup(std::string_view name, std::span<const std::int64_t> ids) const {
  const RowIds wanted{{ids.begin(), ids.end()}};
  return state_->read([&](Lookups& lookups) { return lookups.by_ids(name, wanted); });
}

Rows Reader::lookup(std::string_view name, std::span<const std::string> tokens) const {
  const RowIds wanted{.tokens = {tokens.begin(), tokens.end()}};
  return state_->read([&](Lookups& lookups) { return lookups.by_tokens(name, wanted); });
}

std::vector<bool> Reader::lookup(std::string_view name, std::span<const std::int64_t> ids,
                                 std::span<std::byte> out) const {
  const TableInfo expected = table(name);
  Rows rows = lookup(name, ids);
  if (rows.dtype != expected.dtype || rows.dim != expected.dim) {
    throw invalid_argument("version {} has gone live, where table {} has another dtype or width",
                           in_quotes(rows.version), in_quotes(name));
  }
  if (out.size() != rows.values.size()) {
    throw invalid_argument("the buffer has {} bytes, but there are {} of {} bytes each", out.size(),
                           counted(ids.size(), "row"), row_bytes(expected));
  }
  std::ranges::copy(rows.values, out.begin());
  return std::move(rows.found);
}

std::vector<DenseTensor> Reader::dense() const {
  return state_->read([](Lookups& lookups) {
    lookups.confirm();
    return lookups.is_outdated() ? std::vector<DenseTensor>() : lookups.dense();
  });
}

}  // namespace tensorgraft::embeddings
