#include "formats/hdf5/btree.h"

#include <vector>

#include "base/errors.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::uint64_t deepest_tree = 32;

Error damaged_tree(const Fields& at) {
  return data_loss("an HDF5 B-tree is damaged").at_offset(at.position());
}

void walk_items(Fields node, std::uint64_t level_above, std::uint64_t key_bytes,
                const std::function<void(Fields, std::uint64_t)>& visit) {
  File& file = node.file();
  const std::uint64_t level = node.expect("TREE").skip(1).number(1);
  if (level >= level_above) throw damaged_tree(node);
  const std::uint64_t count = node.number(2);
  node.skip(2 * file.address_bytes());
  for (std::uint64_t i = 0; i < count; ++i) {
    const Fields key = node.part(key_bytes);
    const std::uint64_t child = node.address();
    level == 0 ? visit(key, child) : walk_items(file.at(child), level, key_bytes, visit);
  }
}

class RecordTree {
 public:
  RecordTree(Fields header, const std::function<void(Fields)>& visit) : visit_(visit) {
    constexpr std::uint64_t overhead = 10;
    const std::uint64_t node_bytes = header.expect("BTHD").skip(2).number(4);
    record_bytes_ = header.number(2);
    const std::uint64_t depth = header.number(2);
    if (record_bytes_ == 0 || depth > deepest_tree) throw damaged_tree(header);
    // The widths of a pointer's counts follow from how many records a subtree can hold.
    std::uint64_t most = (node_bytes - overhead) / record_bytes_;
    count_bytes_ = width_for(most);
    for (std::uint64_t level = 1; level <= depth; ++level) {
      const std::uint64_t pointer = header.file().address_bytes() + count_bytes_ + totals_.back();
      const std::uint64_t own = (node_bytes - overhead - pointer) / (record_bytes_ + pointer);
      most = ((own + 1) * most) + own;
      totals_.push_back(width_for(most));
    }
    const std::uint64_t root = header.skip(2).address();
    if (root != no_address) walk(header.file().at(root), header.number(2), depth);
  }

 private:
  void walk(Fields node, std::uint64_t count, std::uint64_t level) const {
    node.expect(level == 0 ? "BTLF" : "BTIN").skip(2);
    Fields records = node.part(count * record_bytes_);
    for (std::uint64_t i = 0; i <= count; ++i) {
      if (level > 0) {
        const Fields child = node.file().at(node.address());
        walk(child, node.number(count_bytes_), level - 1);
        node.skip(totals_[level - 1]);
      }
      if (i < count) visit_(records.part(record_bytes_));
    }
  }

  const std::function<void(Fields)>& visit_;
  std::uint64_t record_bytes_;
  std::uint64_t count_bytes_;
  /// By a child's level: the width of the count of all records below it.
  std::vector<std::uint64_t> totals_{0};
};

}  // namespace

void for_each_item(File& file, std::uint64_t tree, std::uint64_t key_bytes,
                   const std::function<void(Fields key, std::uint64_t address)>& visit) {
  walk_items(file.at(tree), deepest_tree, key_bytes, visit);
}

void for_each_record(File& file, std::uint64_t tree, const std::function<void(Fields)>& visit) {
  RecordTree(file.at(tree), visit);
}

}  // namespace tensorgraft::hdf5
