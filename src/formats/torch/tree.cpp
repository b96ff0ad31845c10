#include "formats/torch/tree.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "base/units.h"
#include "formats/torch/arrays.h"
#include "formats/torch/modules.h"
#include "formats/torch/paddle.h"
#include "formats/torch/tensors.h"
#include "tensor/quantization.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// The name of a tensor that is the whole file.
constexpr std::string_view bare_tensor_name = "tensor";

bool is_one_optimizer(Value value) {
  // Spares a state dict of a million tensors two searches.
  constexpr std::size_t most_items = 64;
  const std::optional<Value> dict = value.mapping();
  if (!dict || dict->items().size() > most_items) return false;
  // DeepSpeed wraps one, and keeps float32 copies of the weights beside it.
  return (dict->find("param_groups") && dict->find("state")) ||
         dict->find("base_optimizer_state") || dict->find("fp32_groups_flat");
}

std::optional<std::string> scalar_text(Value key) {
  if (key.is_string()) return std::string(key.text());
  if (key.is(Type::integer)) return std::to_string(key.integer());
  if (key.is(Type::boolean)) return key.integer() != 0 ? "True" : "False";
  if (key.is(Type::real)) return formatted("{}", key.real());
  if (key.is(Type::none)) return "None";
  return std::nullopt;
}

/// Finds every tensor, depth first. A container that is shared is walked under each of its names.
class Walker {
 public:
  Walker(ObjectTree& tree, std::vector<Entry>& entries, Damage& damage, std::uint64_t file_bytes)
      : bytes_left_(limits::inflation(file_bytes)),
        tree_(tree),
        archive_(tree.archive),
        entries_(entries),
        damage_(damage),
        work_left_(most_steps_in(archive_.document)),
        by_name_(archive_.document.persistent().size()),
        identities_(archive_.document.persistent().size()) {
    // A storage is referred to once by each of its tensors.
    reserve_large(entries_, archive_.document.persistent().size());
    reserve_large(tree_.places, (2 * archive_.document.persistent().size()) + 2);
  }

  void run(std::string_view prefix = "") {
    prefix = stored_name(prefix);
    if (!visit(archive_.root, {prefix, {}, 0, 0}, Role::weight, 0))
      tree_.places.push_back({prefix, archive_.root, 0, 0});
    if (!wrappers_.empty()) {
      tree_.notes.push_back(
          "these are tensor subclasses, listed by the parts that the file holds: " +
          some_of(wrappers_));
    }
    if (!renamed_.empty()) {
      tree_.notes.push_back("two paths in the pickle give one name, so the later is numbered: " +
                            some_of(renamed_));
    }
  }

 private:
  void spend(std::size_t name_bytes) {
    const std::uint64_t work = 1 + (name_bytes / 16);
    if (work > work_left_)
      throw limit_exceeded("the pickle's shared references expand to too many names");
    work_left_ -= work;
  }

  /// For values that lie in the pickle, and are copied for each tensor that refers to them.
  void count_copy(const Tensor& tensor) {
    if (tensor.bytes() > bytes_left_)
      throw limit_exceeded("the pickle's shared references expand to too many values");
    bytes_left_ -= tensor.bytes();
  }

  /// Returns whether `slot` holds any tensor. A module in it gives way to its state dict.
  bool visit(Value& slot, Place place, Role role, int depth) {
    if (archive_.is_plain_pickle) slot = without_wrappers(slot);
    if (!may_hold_tensors(slot)) return false;
    spend(place.name.size());
    if (depth > limits::pickle_nesting) throw limit_exceeded("the pickle is nested too deeply");
    if (depth == 0 && place.name.empty() && slot.is(Type::object) &&
        find_tensor(archive_, slot, memory_.name(bare_tensor_name))) {
      place.name = bare_tensor_name;
    }
    SharedText name = slot.is(Type::object) ? memory_.name(place.name) : SharedText();
    if (std::optional<FoundTensor> found = tensor_in(slot, name)) {
      for (const Tensor& channel : channels_of(found->tensor)) {
        if (!channel.impl().placement()) count_copy(channel);
      }
      place.value = slot;
      add_tensor(std::move(place), std::move(name), std::move(*found), role);
      return true;
    }
    if (slot.is(Type::object) && slot.name().starts_with("_rebuild_from_type"))
      wrappers_.emplace_back(place.name);
    const Value value = place.value = simplified(slot);
    if (!value.has_items() || !ancestors_.insert(value.identity()).second) return false;
    tree_.places.push_back(std::move(place));
    const bool found = visit_items(tree_.places.size() - 1, role, depth + 1);
    ancestors_.erase(value.identity());
    if (found) {
      slot = value;
    } else {
      tree_.places.pop_back();
      without_tensors_.insert(slot.identity());
    }
    return found;
  }

  bool visit_items(std::size_t parent, Role role, int depth) {
    const Value container = tree_.places[parent].value;
    const std::string_view name = tree_.places[parent].name;
    const bool is_dict = container.is(Type::dict);
    const bool in_optimizer = is_dict && is_one_optimizer(container);
    tree_.has_optimizer |= in_optimizer;
    const std::span<Value> items = container.items();
    bool found = false;
    if (container.is(Type::object)) {
      for (const std::size_t part : {pickle::assigned, pickle::appended, pickle::state,
                                     pickle::arguments, pickle::keywords}) {
        found |= visit(items[part], {name, {}, parent, part}, role, depth);
      }
    }
    if (!is_dict && !container.is_sequence()) return found;

    // A module's state dict keeps only what holds tensors, and so closes up.
    const bool from_module = flattened_.contains(container.identity());
    std::size_t dropped = 0;
    for (std::size_t next = is_dict ? 1 : 0; next < items.size(); next += is_dict ? 2 : 1) {
      const std::size_t i = next - dropped;
      if (dropped > 0) std::ranges::copy(items.subspan(next - 1, 2), &items[i - 1]);
      if (!items[i].has_items()) continue;
      // torch links an optimizer's state to its parameters by position alone.
      if (in_optimizer) role = key_text(container, i) == "state" ? Role::slot : Role::optimizer;
      const bool holds = may_hold_tensors(items[i]) &&
                         visit(items[i], {name_of(name, container, i), {}, parent, i}, role, depth);
      found |= holds;
      if (!holds && from_module) dropped += 2;
    }
    pickle::Document::truncate(container, items.size() - dropped);
    if (from_module && found) ++tree_.modules;
    return found;
  }

  /// An array of objects stands for them, and Paddle's spelling of a tensor for its array.
  Value without_wrappers(Value value) {
    value = objects_in(value).value_or(value);
    const std::optional<PaddleTensor> tensor = PaddleTensor::of(value);
    if (tensor) tree_.paddle_names.emplace(tensor->array.identity(), tensor->own_name);
    return tensor ? tensor->array : value;
  }

  bool may_hold_tensors(Value value) const {
    return value.has_items() && !without_tensors_.contains(value.identity());
  }

  /// A copy that lives as long as the document.
  std::string_view stored_name(std::string_view name) {
    return archive_.document.text(name).text();
  }

  std::string_view name_of(std::string_view parent, Value container, std::size_t position) {
    const Value key = container.is(Type::dict) ? container[position - 1] : Value();
    if (parent.empty() && key.is_string()) return key.text();
    const std::string name = child_of(parent, key_text(container, position), separator);
    return stored_name(name);
  }

  bool lies_in_memory(const Tensor& array) const {
    bool is_in_file = false;
    array.impl().for_each_extent(
        [&](const Extent& extent) { is_in_file |= extent.range.source == archive_.source; });
    return !is_in_file;
  }

  /// An array is decoded once, however many names it has.
  std::optional<FoundTensor> tensor_in(Value value, const SharedText& name) {
    if (value.module().starts_with("torch") || !is_array(value)) {
      std::optional<FoundTensor> found;
      if (damage_.attempt(archive_.file, name,
                          [&] { found = find_tensor(archive_, value, name, memory_); }))
        return found;
      // A lost tensor keeps its place in the tree, so that a writer knows to leave it out.
      return FoundTensor{Tensor::spec(DType::uint8, {0}), ""};
    }
    const auto [known, is_new] = arrays_.try_emplace(value.identity());
    if (is_new) known->second = find_tensor(archive_, value, name);
    if (is_new && known->second && lies_in_memory(known->second->tensor))
      count_copy(known->second->tensor);
    return known->second;
  }

  /// The value without the spellings that would only clutter names.
  Value simplified(Value value) {
    if (!value.is(Type::object)) return value;
    const std::span<const Value> arguments = value[pickle::arguments].items();
    if (value.module() == "torch.jit._pickle" && !arguments.empty()) return arguments[0];
    // Python 2 calls OrderedDict with a list of pairs.
    if (value.name() == "OrderedDict" && arguments.size() == 1 && arguments[0].is(Type::list)) {
      const Value dict = archive_.document.node(Type::dict);
      for (const Value pair : arguments[0].items()) {
        spend(0);
        archive_.document.append(dict, {pair[0], pair[1]});
      }
      value.items()[pickle::assigned] = dict;
      value.items()[pickle::arguments] = archive_.document.node(Type::tuple);
    }
    if (const auto known = state_dicts_.find(value.identity()); known != state_dicts_.end())
      return known->second;
    const std::optional<Value> dict =
        state_dict_of(archive_, value, [&](std::size_t bytes) { spend(bytes); });
    if (!dict) return value;
    flattened_.insert(dict->identity());
    return state_dicts_[value.identity()] = archive_.document.ordered_dict(*dict);
  }

  /// Reserves a name for the next entry, unless an earlier one has it.
  bool take_name(std::string_view name) {
    const auto matches = [&](std::size_t other) { return entries_[other].name == name; };
    return by_name_.add(hash_of(name), entries_.size(), matches) == entries_.size();
  }

  void add_tensor(Place place, SharedText name, FoundTensor found, Role role) {
    if (!take_name(name)) {
      std::size_t& number = numbers_.try_emplace(place.name, 1).first->second;
      do {
        name = formatted("{}#{}", place.name, ++number);
      } while (!take_name(name));
      renamed_.push_back(name.string());
      place.name = stored_name(name);
    }
    Entry entry{.name = name.string(),
                .tensor = std::move(found.tensor),
                .role = role,
                .origin = std::move(name)};
    if (!found.identity.empty()) {
      const auto [number, is_new] = identities_.add(found.identity);
      if (is_new) {
        first_entries_.push_back(entries_.size());
      } else {
        Entry& first = entries_[first_entries_[number]];
        entry.tie = first.tie = first_entries_[number] + 1;
        entry.tensor = first.tensor;
      }
    }
    place.tensor = entry.tensor;
    tree_.places.push_back(std::move(place));
    entries_.push_back(std::move(entry));
  }

  std::uint64_t bytes_left_;
  ObjectTree& tree_;
  Archive& archive_;
  std::vector<Entry>& entries_;
  Damage& damage_;
  std::uint64_t work_left_;
  IndexMemory memory_;
  std::unordered_set<const void*> ancestors_;
  /// The containers that have been walked in vain.
  std::unordered_set<const void*> without_tensors_;
  std::unordered_map<const void*, std::optional<FoundTensor>> arrays_;
  /// The OrderedDict that stands for each module, and the dicts inside those.
  std::unordered_map<const void*, Value> state_dicts_;
  std::unordered_set<const void*> flattened_;
  /// Finds an entry by its name.
  HashIndex by_name_;
  /// For a name that came more than once: the latest number that it got.
  std::unordered_map<std::string_view, std::size_t> numbers_;
  std::vector<std::string> renamed_;
  std::vector<std::string> wrappers_;
  /// The distinct tensors, and the first entry of each.
  StringTable identities_;
  std::vector<std::uint32_t> first_entries_;
};

/// After the walk: notes the devices of all storages, and those that no listed tensor uses.
void survey_storages(ObjectTree& tree, const Damage& damage) {
  std::set<std::string> devices;
  std::set<const Extent*> unlisted;
  std::uint64_t unlisted_bytes = 0;
  for (const Value persistent : tree.archive.document.persistent()) {
    Storage storage{};
    try {
      storage = tree.archive.storage(persistent);
    } catch (const Error&) {
      // The walk has reported those of the listed tensors, by name.
      if (damage.errors().empty()) throw;
      continue;
    }
    if (storage.device != "cpu") devices.emplace(storage.device);
    const Extent& extent = *storage.extent;
    if (extent.tensor.empty() && extent.range.size > 0 && unlisted.insert(&extent).second) {
      unlisted_bytes += extent.range.size;
    }
  }
  if ((!unlisted.empty() || tree.archive.is_torchscript) && tree.archive.has_quantized_modules) {
    tree.concerns.push_back(
        {{"unused",
          {},
          "the quantized modules keep their weights packed, which only their own code can list. "
          "Save the model's state_dict(), and give that"},
         {},
         "the output may lack those weights"});
  }
  if (!unlisted.empty()) {
    tree.notes.push_back(formatted(
        "not listed: {} ({}) that no parameter, buffer or key holds, such as a plain attribute of "
        "a module or tensor, or packed quantized weights. {}",
        counted(unlisted.size(), "tensor"), human_bytes(unlisted_bytes),
        tree.modules > 0 ? "A module's are lost on writing; to keep them, save its state_dict()"
                         : "Only a torch output keeps them"));
  }
  tree.other_devices.assign(devices.begin(), devices.end());
}

}  // namespace

ObjectTree::ObjectTree(const SourceRange& range, std::vector<Entry>& entries, Damage& damage)
    : archive(range, damage) {
  Walker(*this, entries, damage, range.size).run();
  survey_storages(*this, damage);
}

ObjectTree::ObjectTree(const SourceRange& pickles, std::string_view prefix,
                       std::vector<Entry>& entries, Damage& damage)
    : archive(pickles) {
  Walker(*this, entries, damage, pickles.size).run(prefix);
  if (archive.trailing_bytes > 0)
    notes.push_back(counted(archive.trailing_bytes, "byte") + " after the pickle are left out");
}

std::uint64_t most_steps_in(const pickle::Document& document) {
  return limits::pickle_steps + (limits::pickle_steps_per_node * document.node_count());
}

bool is_plain_dict(Value value) { return value.is(Type::dict) || value.name() == "OrderedDict"; }

bool is_optimizer(Value value) {
  if (!value.has_items()) return false;
  if (is_one_optimizer(value)) return true;
  if (!value.is(Type::dict) && !value.is_sequence()) return false;
  const std::size_t step = value.is(Type::dict) ? 2 : 1;
  for (std::size_t i = step - 1; i < value.items().size(); i += step) {
    if (!is_one_optimizer(value[i])) return false;
  }
  return !value.items().empty();
}

std::string key_text(Value container, std::size_t position) {
  if (!container.is(Type::dict)) return std::to_string(position);
  const Value key = container[position - 1];
  if (const std::optional<std::string> text = scalar_text(key)) return *text;
  std::vector<std::string> texts;
  for (const Value item : key.is(Type::tuple) ? key.items() : std::span<Value>()) {
    texts.push_back(scalar_text(item).value_or("?").substr(0, limits::name_bytes));
    if (texts.size() == limits::rank) break;
  }
  // Any other key, such as a parameter, goes by its place.
  return texts.empty() ? std::to_string(position / 2) : "(" + joined(texts, ", ") + ")";
}

}  // namespace tensorgraft::torch
