#include "formats/hdf5/tree.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "formats/hdf5/dataset.h"

namespace tensorgraft::hdf5 {
namespace {

/// What a link costs the file's budget besides its path: the least that it can take in a file.
constexpr std::uint64_t link_charge = 32;

class Walk {
 public:
  Walk(Tree& tree, const SourcePtr& source, Damage& damage)
      : tree_(tree), file_(source, damage), damage_(damage) {
    visit("", file_.root());
  }

 private:
  void visit(const std::string& path, std::uint64_t address) {
    file_.charge(link_charge + path.size());
    if (path.size() > limits::name_bytes || std::ssize(enclosing_) > limits::nesting)
      throw limit_exceeded("its groups are nested too deeply, or a path is too long");
    if (std::ranges::count(enclosing_, address) > 0) return;
    if (const auto known = datasets_.find(address); known != datasets_.end()) {
      Entry& first = tree_.entries[known->second];
      first.tie = static_cast<std::uint32_t>(known->second + 1);
      if (tree_.ranges.contains(first.name))
        tree_.ranges.emplace(path, tree_.ranges.at(first.name));
      tree_.entries.push_back(
          {.name = path, .tensor = first.tensor, .tie = first.tie, .origin = path});
      return;
    }
    const Object object(file_, address);
    Attributes attributes = object.attributes(strings_);
    if (object.find(MessageType::symbol_table) || object.find(MessageType::link_info)) {
      tree_.groups.emplace(path, std::move(attributes));
      visit_members(path, address, object.links());
    } else if (object.find(MessageType::datatype) && !object.find(MessageType::dataspace) &&
               !object.find(MessageType::layout)) {
      // A named type holds no values.
    } else if (const std::optional<Dataset> dataset = read_dataset(object, attributes, path)) {
      if (dataset->range) tree_.ranges.emplace(path, *dataset->range);
      datasets_.emplace(address, tree_.entries.size());
      tree_.entries.push_back({.name = path, .tensor = dataset->tensor, .origin = path});
    } else {
      tree_.others.push_back(path);
    }
  }

  void visit_members(const std::string& path, std::uint64_t address, std::span<const Link> links) {
    enclosing_.push_back(address);
    for (const Link& link : links) {
      const std::string child = child_of(path, link.name, '/');
      damage_.attempt(file_.source()->name(), child, [&] { visit(child, link.address); });
    }
    enclosing_.pop_back();
  }

  Tree& tree_;
  File file_;
  Damage& damage_;
  GlobalHeap strings_;
  /// The addresses of the groups that are being walked.
  std::vector<std::uint64_t> enclosing_;
  /// By address: the index of a dataset's first entry.
  std::unordered_map<std::uint64_t, std::size_t> datasets_;
};

}  // namespace

Tree::Tree(const SourcePtr& source, Damage& damage) {
  damage.note_unchecked_values();
  within_file(source->name(), [&] { Walk(*this, source, damage); });
}

const std::vector<std::string>* Tree::attribute(std::string_view group,
                                                std::string_view name) const {
  const auto owner = groups.find(group);
  if (owner == groups.end()) return nullptr;
  const auto found = owner->second.find(name);
  return found != owner->second.end() ? &found->second : nullptr;
}

}  // namespace tensorgraft::hdf5
