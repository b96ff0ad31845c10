#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/torch/archive.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::torch {

inline constexpr char separator = '.';

/// A tensor in the object tree, or a container on the way to one.
struct Place {
  /// The keys and indices that lead here. An object's parts, such as its attributes, have the
  /// object's own name. It lies in the archive's document.
  std::string_view name;
  pickle::Value value;
  std::size_t parent;
  /// Its index among the parent's items.
  std::size_t position;
  std::optional<Tensor> tensor{};
};

/// Where a file's tensors are. Immutable once made.
struct ObjectTree {
  /// Reads the archive and finds its tensors, which it appends to `entries`.
  ObjectTree(const SourceRange& range, std::vector<Entry>& entries, Damage& damage);
  /// The same for a plain pickle, which cannot be written again. An array of objects counts as a
  /// list, and the names start with `prefix`.
  ObjectTree(const SourceRange& pickles, std::string_view prefix, std::vector<Entry>& entries,
             Damage& damage);

  Archive archive;
  /// Parents before children. The first is the root, even if it holds no tensor.
  std::vector<Place> places;
  /// Whole modules, for which the tree now holds state dicts.
  std::size_t modules = 0;
  bool has_optimizer = false;
  /// By the identity of its array: the own name of each PaddleTensor.
  std::map<const void*, std::string_view> paddle_names;
  /// Such as "cuda:0".
  std::vector<std::string> other_devices;
  std::vector<std::string> notes;
  std::vector<Concern> concerns;
};

/// How many values a walk of the document may visit, however often they are shared.
std::uint64_t most_steps_in(const pickle::Document& document);

/// Whether the value is a dict or an OrderedDict.
bool is_plain_dict(pickle::Value value);

/// Whether the value is an optimizer or its state dict, or a list or dict of nothing else.
bool is_optimizer(pickle::Value value);

/// What a name calls the item at `position` of a dict, a list or a tuple.
std::string key_text(pickle::Value container, std::size_t position);

/// Whether a key is one that people keep a model's weights under.
bool is_weights_key(std::string_view key);

}  // namespace tensorgraft::torch
