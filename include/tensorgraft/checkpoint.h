#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/check.h"
#include "tensorgraft/shared_text.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft {

/// What a tensor is for. open() works it out from the file and the names; unsure means weight.
enum class Role : std::uint8_t {
  weight,
  slot,         ///< An optimizer's state for one variable, such as Adam's moments.
  optimizer,    ///< Other optimizer state: counters and hyper-parameters.
  step,         ///< `global_step` and its like.
  bookkeeping,  ///< The format's own, such as TensorFlow's object graph. Edits pass over it.
};

std::string_view name_of(Role role);

/// One stored part of a partitioned variable.
struct Partition {
  Box box;
  /// Bit `i` is set when axis `i` is recorded as "all" rather than as a range. TensorFlow restores
  /// some dtypes only from a partition that is spelled as its graph spells it.
  std::uint64_t whole_axes = 0;

  bool operator==(const Partition&) const = default;
};

struct Facts;
struct Lineage;

struct Entry {
  std::string name;
  Tensor tensor;
  Role role = Role::weight;
  /// The name of the weight that it accompanies, as a slot, a moving average or a scale does. Empty
  /// when there is none, or when the file does not say which.
  std::string variable{};
  /// Which of that weight's companions it is, such as "Adam_1". No rename changes it.
  std::string slot{};
  /// Empty when the tensor is stored whole.
  std::vector<Partition> partitions{};
  /// Entries with the same non-zero number are one tensor.
  std::uint32_t tie = 0;
  /// A tied name that the file records but does not store.
  bool implied = false;
  /// Its name before any edit, by which a writer finds it in the format's extras.
  SharedText origin{};
  /// For the library's own use: what else is known of the tensor, and where edits took its values
  /// from. Either may be null.
  std::shared_ptr<const Facts> facts{};
  std::shared_ptr<const Lineage> lineage{};
};

struct Attachments;
class Extras;
class Path;
struct Outline;
struct Settings;

/// All that a checkpoint holds besides its entries.
struct Traits {
  /// "tf", "safetensors" and so on. Empty when it came from no file.
  std::string format{};
  /// The same for people, such as "TensorFlow V1".
  std::string description{};
  std::string path{};
  /// What splits a name into segments.
  char separator = '.';
  std::map<std::string, std::string> metadata{};
  /// The paths of a model folder's other files, such as config.json.
  std::vector<std::string> side_files{};
  /// What only the format's own writer understands. May be null.
  std::shared_ptr<const Extras> extras{};
  /// Lacks some tensors of its model, so a framework should not resume from it by itself.
  bool partial = false;
  /// What opening and editing had to say.
  std::vector<std::string> notes{};
  /// Why the edits may have given a wrong result. Every job that writes audits these.
  std::vector<Concern> concerns{};
  /// The model folder that it came from. May be null.
  std::shared_ptr<const Path> folder{};
  /// The archive that it lies in, as a folder. `path` and `side_files` then lead into that. May be
  /// null.
  std::shared_ptr<const Path> archive{};
  /// What the model's config says of it. May be null.
  std::shared_ptr<const Settings> settings{};
  /// What that folder's tensors were like when it was opened. May be null.
  std::shared_ptr<const Outline> outline{};
  /// It is a graft's result, from which training is meant to start.
  bool is_warm_start = false;
  /// Other files that an output needs, such as the rows that TFRA stores apart. May be null.
  std::shared_ptr<const Attachments> attachments{};
  /// Adds the facts that are slow to read, and that listing and reading do not need. It may add
  /// notes. Null when there are none.
  std::function<void(std::span<Entry>, std::vector<std::string>&)> read_more_facts{};
};

/// An ordered set of names over lazy tensors. Immutable, cheap to copy, safe to share.
class Checkpoint {
 public:
  /// Throws invalid_argument when two entries have one name.
  explicit Checkpoint(std::vector<Entry> entries, Traits traits = {});

  /// The stored entries. The views and pointers below live as long as any copy of the checkpoint.
  std::span<const Entry> entries() const;
  /// The same, followed by the implied ones.
  std::span<const Entry> all_entries() const;
  const Traits& traits() const;

  /// Null when there is no such name.
  const Entry* find(std::string_view name) const;
  /// Throws not_found, with the nearest names.
  const Entry& at(std::string_view name) const;
  /// All entries tied to `entry`, itself included. Empty when it is not tied.
  std::span<const Entry* const> tied_to(const Entry& entry) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tensorgraft
