#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch/extras.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {

/// Makes the object tree of an output, and collects the storages that go with it. Each tensor gets
/// a dense storage of its own, on the CPU; only tied ones share.
class Builder {
 public:
  struct NewStorage {
    Tensor tensor;
    std::string_view name;
  };

  /// `extras` is null when the checkpoint is not from a torch file.
  Builder(const TorchExtras* extras, bool weights_only);

  pickle::Document& document() { return document_; }
  bool weights_only() const { return weights_only_; }

  /// An entry's tensor, as the same kind of object that was at its `place`, if it had one.
  pickle::Value tensor(const Entry& entry, const Place* place);
  /// A dense tensor of no subclass.
  pickle::Value plain(const Tensor& tensor, std::string_view name, bool requires_grad = false);

  /// From now on, a reference to `old` in the input stands for `fresh`.
  void replace(pickle::Value old, pickle::Value fresh);
  /// A value of the input with all below it, less what the output is to leave out.
  /// Empty when that is the value itself.
  std::optional<pickle::Value> copy(pickle::Value value, int depth = 0);
  /// The same for a value of another file.
  std::optional<pickle::Value> copy_from(const Archive& archive, pickle::Value value);
  /// Whether an object may stay. Records its class if `weights_only` loading would refuse it.
  bool admit(pickle::Value object);

  /// In the order of their keys.
  const std::vector<NewStorage>& storages() const { return storages_; }
  std::vector<std::string> notes() const;

 private:
  /// One shared value for each name; without a module, a string.
  pickle::Value global(std::string_view module, std::string_view name);
  pickle::Value call(std::string_view function, pickle::Values arguments);
  pickle::Value sizes(const Shape& shape);
  pickle::Value hooks();
  pickle::Value storage(const Tensor& tensor, std::string_view name);
  /// The rebuild call of a dense, sparse or quantized tensor, without wrappers.
  pickle::Value core(const Tensor& tensor, std::string_view name, bool requires_grad);
  /// Makes `core` the Parameter or the subclass that `rebuild` made.
  pickle::Value wrapped(pickle::Value core, const RebuildCall& rebuild, int depth);
  /// A NumPy array, whose bytes lie in the pickle.
  pickle::Value array(const Entry& entry, const Place& place);
  std::optional<pickle::Value> copy_tensor(pickle::Value value, int depth);
  void copy_items(pickle::Value from, pickle::Value to, int depth);

  const TorchExtras* extras_;
  /// Set while copy_from() runs.
  const Archive* other_archive_ = nullptr;
  bool weights_only_;
  pickle::Document document_;
  std::map<std::string, pickle::Value, std::less<>> interned_;
  std::unordered_map<const void*, std::optional<pickle::Value>> copies_;
  std::vector<NewStorage> storages_;
  std::map<Shape, pickle::Value> sizes_;
  /// By tie: the rebuild call that holds the shared storage, and the objects made of it.
  std::map<std::uint32_t, pickle::Value> tied_cores_;
  std::map<std::pair<std::uint32_t, const void*>, pickle::Value> tied_objects_;
  /// For notes(): the refused classes, and the tensors that lack scales or are no longer sparse.
  std::set<std::string> refused_;
  std::vector<std::string> unscaled_;
  std::vector<std::string> densified_;
};

/// `module.name`, as Python 3 spells it.
std::string qualified_name(std::string_view module, std::string_view name);
/// Whether `torch.load(weights_only=True)` allows a class or a function.
bool is_allowed_global(std::string_view module, std::string_view name);

}  // namespace tensorgraft::torch
