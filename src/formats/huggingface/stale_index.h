#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/damage.h"
#include "io/path.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::huggingface {

/// Records where an index and its shards disagree. That is always damage, but a tensor is lost only
/// if no shard holds it, or several do.
class StaleIndex {
 public:
  StaleIndex(Path index, Damage& damage) : index_(std::move(index)), damage_(damage) {}

  /// When none of the `named` shards is there: the shards of a save with another number of them,
  /// if the folder holds just one such save.
  std::vector<std::string> other_shards(
      const std::map<std::string, std::vector<std::string>>& named);

  /// The shard that should hold `tensor` cannot be read.
  void note_missing(const std::string& tensor, const Error& cause);
  /// The shard that should hold `tensor` lacks it.
  void note_missing(const std::string& tensor, const std::string& shard);
  /// `shard` holds a tensor that should be in `listed`.
  void note_misplaced(const std::string& tensor, const std::string& shard,
                      const std::string& listed);

  /// Once all shards have been seen: records the losses, and removes the names that repeat.
  void settle(std::vector<Entry>& entries);

 private:
  Error disagreement(const std::string& shard, const std::string& how) const;

  Path index_;
  Damage& damage_;
  bool has_all_shards_ = true;
  std::vector<std::pair<std::string, Error>> missing_;
  /// By tensor, how many shards hold it that should not.
  std::map<std::string, std::size_t> misplaced_;
  /// By shard, for its first misplaced tensor.
  std::map<std::string, Error> disagreements_;
};

}  // namespace tensorgraft::huggingface
