#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

// The training state that a file keeps beside its model, as torch's files do: optimizers, which
// know their parameters by position, schedulers and counters.

namespace tensorgraft {

/// Which of these settings an optimizer has shows its kind, such as Adam or SGD.
inline constexpr auto optimizer_kind_settings =
    std::to_array<std::string_view>({"betas", "momentum", "alpha", "rho", "lr_decay", "etas",
                                     "beta2_decay", "momentum_decay", "amsgrad"});

struct OptimizerState {
  struct Slot {
    /// Such as "exp_avg".
    std::string key;
    const Entry* entry;
  };
  struct Parameter {
    std::size_t group;
    /// Within its model, if the optimizer records that.
    std::optional<std::string> name;
    /// The node under which its slots lie, or will lie.
    std::string state_name;
    /// False before the parameter's first step.
    bool has_state;
    std::vector<Slot> slots{};
  };
  /// A group's hyperparameters, with the values of those that are numbers.
  using Group = std::map<std::string, std::optional<double>, std::less<>>;

  std::string name;
  std::vector<Group> groups{};
  std::vector<Parameter> parameters{};
};

struct TrainingItem {
  enum class Kind : std::uint8_t { optimizer, scheduler, other };

  std::string name;
  Kind kind;
  /// Lightning keeps a list of optimizers.
  bool is_list = false;
  std::vector<OptimizerState> optimizers{};
};

/// The tensors of one model, in the order of the file.
struct StateDict {
  std::string name{};
  std::vector<const Entry*> tensors{};
  /// Those that the file marks as parameters. Most files mark none.
  std::vector<const Entry*> parameters{};
};

/// Its pointers lead into the checkpoint that it was made from.
struct TrainingState {
  std::vector<TrainingItem> items{};
  std::vector<StateDict> models{};
  /// An edit has changed tensors since the file was opened, so the positions no longer hold.
  bool is_edited = false;
  /// The optimizers are objects in memory. Their names are sure, and they take no other state.
  bool is_live = false;
};

/// A parameter of an optimizer whose weight is known. All names are those of the file.
struct LinkedParameter {
  std::string optimizer;
  std::string state_name;
  /// The weight, and the names that are tied to it.
  std::vector<std::string> weights;
  Shape shape;
  std::vector<std::string> slots{};
  /// What the optimizer calls the weight. Empty when only order and shapes link the two.
  std::optional<std::string> name{};
  /// Whether that name, and no number, is the key of its state.
  bool is_keyed_by_name = false;
};

/// What edits have made of a LinkedParameter.
struct ParameterChange {
  std::string state_name;
  /// Its name now. Empty when its weight is gone.
  std::optional<std::string> name;
  /// Where its slots are now, if it is keyed by name.
  std::string state_node{};
};

/// Which of a source's training state a target takes. All numbers are indices into the two
/// TrainingStates.
struct Handover {
  struct Parameter {
    /// Empty when it keeps the state that it has in the target.
    std::optional<std::size_t> from{};
    /// The keys of its slots, which the checkpoint has as its last entries.
    std::vector<std::string> slots{};
  };
  struct Optimizer {
    /// For each of the target's groups: the source's group whose hyperparameters it takes.
    std::vector<std::size_t> groups{};
    /// One for each of the target's.
    std::vector<Parameter> parameters{};
  };
  struct Item {
    std::size_t from;
    /// Empty when the target has no such item.
    std::optional<std::size_t> to;
    std::vector<Optimizer> optimizers{};
  };

  std::shared_ptr<const Extras> source;
  std::vector<Item> items{};
};

}  // namespace tensorgraft
