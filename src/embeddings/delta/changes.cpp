#include "embeddings/delta/changes.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/delta/layering.h"

namespace tensorgraft::embeddings {
namespace {

/// Collects the digests of a layer that is not contiguous.
class DigestBlocks {
 public:
  explicit DigestBlocks(Spool& spool) : spool_(spool) {}

  void add(std::uint64_t place, std::uint64_t digest) {
    words_.push_back(place);
    words_.push_back(digest);
    ++count_;
    if (std::ssize(std::as_bytes(std::span(words_))) == block_bytes) end_block();
  }

  std::int64_t count() const { return count_; }

  std::vector<Spool::Range> finish() {
    if (!words_.empty()) end_block();
    return std::move(blocks_);
  }

 private:
  void end_block() {
    blocks_.push_back(spool_.append(std::as_bytes(std::span(words_))));
    words_.clear();
  }

  Spool& spool_;
  std::vector<Spool::Range> blocks_;
  std::vector<std::uint64_t> words_;
  std::int64_t count_ = 0;
};

std::vector<Spool::Range> in_blocks(Spool::Range range) {
  std::vector<Spool::Range> blocks;
  for (std::uint64_t at = 0; at < range.size; at += block_bytes)
    blocks.push_back({range.offset + at, std::min<std::uint64_t>(block_bytes, range.size - at)});
  return blocks;
}

/// One digest for several rows that have the same place. Either the source repeats an id, and its
/// rows must be equal, or two strings have the same hash, and are then always written together.
std::uint64_t joint_digest(std::span<const RowDigest> group, const SourceTable& source) {
  const JobOptions job;
  Engine engine(job, 0);
  std::map<std::string, std::uint64_t> by_id;
  std::uint64_t sum = 0;
  for (const RowDigest& one : group) {
    const auto [at, is_new] =
        by_id.emplace(source.read_ids(one.row, 1, engine.worker()).shown(0), one.digest);
    if (is_new) sum += one.digest;
    if (at->second == one.digest) continue;
    throw data_loss("{} has two different rows for the id {}",
                    table_title(source.role, source.name), at->first);
  }
  return sum;
}

class ChangeFinder {
 public:
  ChangeFinder(std::span<const SourceTable> tables, const RowDigests& digests, VersionStore& store,
               Spool& spool, Manifest& manifest)
      : sources_(tables), digests_(digests), store_(store), spool_(spool), manifest_(manifest) {}

  TableChanges whole(std::size_t id) {
    StoredTable& table = manifest_.tables[id];
    TableChanges changes;

    if (table.keyed()) {
      DigestBlocks blocks(spool_);
      for_each_place(id, [&](std::span<const RowDigest> group, std::uint64_t digest) {
        blocks.add(group[0].place, digest);
      });
      table.repeated_ids = table.rows - blocks.count();
      changes.digests = blocks.finish();
    } else {
      changes.digests = in_blocks(digests_.in_row_order(id));
    }
    if (!stores_digests(manifest_, table)) return {};
    table.digests = table.rows - table.repeated_ids;
    return changes;
  }

  /// Empty when the table is to be written whole.
  std::optional<TableChanges> against(const Manifest& base, std::size_t id) {
    StoredTable& table = manifest_.tables[id];
    const std::optional<std::size_t> base_id = base.find(table.role, table.name);
    if (!base_id || table.rows == 0 || !table.has_rows_like(base.tables[*base_id]))
      return std::nullopt;
    if (table.has_rows_of(base.tables[*base_id]) && base.tables[*base_id].index_pages == 0 &&
        (base.layers_of(*base_id)[0].digests || !stores_digests(manifest_, table))) {
      table.layers = base.layers_of(*base_id);
      return TableChanges();
    }
    if (!stores_digests(manifest_, table)) return std::nullopt;

    Layering layering(store_, base, *base_id, table, spool_);
    DigestBlocks blocks(spool_);
    TableChanges changes{std::vector<bool>(table.rows)};
    for_each_place(id, [&](std::span<const RowDigest> group, std::uint64_t digest) {
      if (!layering.add(group[0].place, digest)) return;
      blocks.add(group[0].place, digest);
      for (const RowDigest& one : group) changes.rows[one.row] = true;
    });
    changes.index =
        layering.finish(table, {.table = id, .rows = blocks.count(), .digests = blocks.count()});
    if (table.layers.empty()) return std::nullopt;
    changes.digests = blocks.finish();
    return changes;
  }

 private:
  /// Calls `visit` with the rows of each place and their joint digest, in the order of the places.
  template <typename Visit>
  void for_each_place(std::size_t id, const Visit& visit) const {
    digests_.in_place_order(id, [&](std::span<const RowDigest> piece) {
      while (!piece.empty()) {
        std::size_t size = 1;
        while (size < piece.size() && piece[size].place == piece[0].place) ++size;
        visit(piece.first(size),
              size == 1 ? piece[0].digest : joint_digest(piece.first(size), sources_[id]));
        piece = piece.subspan(size);
      }
    });
  }

  std::span<const SourceTable> sources_;
  const RowDigests& digests_;
  VersionStore& store_;
  Spool& spool_;
  Manifest& manifest_;
};

}  // namespace

Changes find_changes(std::span<const SourceTable> tables, const RowDigests& digests,
                     const Manifest* base, VersionStore& store, Spool& spool, Manifest& manifest) {
  ChangeFinder finder(tables, digests, store, spool, manifest);
  Changes changes{&spool};
  std::set<std::string> depends_on;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    std::optional<TableChanges> found;
    try {
      if (base != nullptr) found = finder.against(*base, id);
    } catch (const Error& error) {
      // If it is the source that is damaged, and not the base, whole() throws the error again.
      if (error.kind() != ErrorKind::data_loss) throw;
      changes.notes.push_back(formatted("{} is written whole, since its changes are not known: {}",
                                        manifest.tables[id].title(), error.cause()));
    }
    changes.tables.push_back(found ? std::move(*found) : finder.whole(id));
    for (const Layer& layer : manifest.tables[id].layers) depends_on.insert(layer.version);
  }
  depends_on.erase("");
  manifest.depends_on.assign(depends_on.begin(), depends_on.end());
  manifest.base = base == nullptr || depends_on.empty() ? "" : base->version;
  return changes;
}

}  // namespace tensorgraft::embeddings
