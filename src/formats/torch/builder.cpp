// Carrying the input's other values over.

#include "formats/torch/builder.h"

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// What of this very value `weights_only` loading would refuse, if anything.
std::optional<std::string> refusal_of(Value value) {
  if (value.is(Type::object) && !value[pickle::callable].is(Type::global))
    return "objects of nested classes";
  if (value.is(Type::object) || value.is(Type::global)) {
    if (is_allowed_global(value.module(), value.name())) return std::nullopt;
    return qualified_name(value.module(), value.name());
  }
  if (value.is(Type::frozenset)) return "builtins.frozenset";
  if (value.is(Type::extension)) return "classes registered with copyreg";
  const bool has_short_form = value.is(Type::big_integer) || value.is(Type::old_string);
  if (has_short_form && value.text().size() > 255) return "long integers or Python 2 strings";
  return std::nullopt;
}

}  // namespace

Builder::Builder(const TorchExtras* extras, bool weights_only)
    : extras_(extras), weights_only_(weights_only) {}

void Builder::replace(Value old, Value fresh) { copies_.emplace(old.identity(), fresh); }

bool Builder::admit(Value object) {
  const std::optional<std::string> refusal = refusal_of(object);
  if (refusal) refused_.insert(*refusal);
  return !refusal || !weights_only_;
}

std::optional<Value> Builder::copy(Value value, int depth) {
  if (!value.has_items()) return admit(value) ? std::optional(value) : std::nullopt;
  if (const auto known = copies_.find(value.identity()); known != copies_.end())
    return known->second;
  if (depth > limits::pickle_nesting) throw limit_exceeded("the pickle is nested too deeply");
  if (extras_ != nullptr && extras_->drops_optimizer() && is_optimizer(value)) return std::nullopt;
  if (const std::optional<Value> tensor = copy_tensor(value, depth))
    return copies_[value.identity()] = tensor;
  // Protocol 2 spells b"" as a call that weights_only refuses; our own spelling it allows.
  if (value.name() == "bytes" && value[pickle::arguments].items().empty())
    return document_.text("", Type::bytes);
  if (!admit(value)) return std::nullopt;

  const Value fresh = document_.node(value.type());
  copies_[value.identity()] = fresh;
  copy_items(value, fresh, depth + 1);
  return fresh;
}

std::optional<Value> Builder::copy_from(const Archive& archive, Value value) {
  other_archive_ = &archive;
  const std::optional<Value> copied = copy(value);
  other_archive_ = nullptr;
  return copied;
}

/// Tensors that have no name of their own, such as another tensor's attribute; and bare storages.
std::optional<Value> Builder::copy_tensor(Value value, int depth) {
  const Archive& archive = other_archive_ != nullptr ? *other_archive_ : extras_->tree().archive;
  if (value.is(Type::persistent)) {
    const Storage bare = archive.storage(value);
    const auto count =
        static_cast<std::int64_t>(bare.extent->range.size) / info(bare.dtype).cell_bytes;
    return storage(stored(bare.dtype, {count * info(bare.dtype).cell_elements}, bare.extent,
                          {.big_endian = archive.big_endian}),
                   "");
  }
  const std::optional<RebuildCall> rebuild = RebuildCall::of(value);
  const std::optional<FoundTensor> found = rebuild ? find_tensor(archive, value, "") : std::nullopt;
  if (!rebuild || !found || !found->tensor.has_values()) return std::nullopt;
  return wrapped(core(found->tensor, "", rebuild->requires_grad && !rebuild->is_parameter),
                 *rebuild, depth);
}

void Builder::copy_items(Value from, Value to, int depth) {
  const std::span<const Value> items = from.items();
  const bool is_dict = from.is(Type::dict);
  for (std::size_t i = 0; i < items.size(); i += is_dict ? 2 : 1) {
    const std::optional<Value> item = copy(items[i], depth);
    if (is_dict) {
      const std::optional<Value> value = item ? copy(items[i + 1], depth) : std::nullopt;
      if (item && value) document_.append(to, {*item, *value});
    } else if (from.is(Type::object) && i == pickle::arguments && !item) {
      document_.append(to, {document_.node(Type::tuple)});
    } else {
      // None holds the place of what is left out, so that the other indices stay.
      document_.append(to, {item.value_or(Value())});
    }
  }
}

std::vector<std::string> Builder::notes() const {
  std::vector<std::string> notes;
  if (!refused_.empty()) {
    const std::string classes = some_of(std::vector(refused_.begin(), refused_.end()), 12);
    notes.push_back(
        weights_only_
            ? "left out for --weights-only: objects of " + classes
            : formatted("torch.load refuses the output under weights_only=True, its default, "
                        "for holding {}. --weights-only leaves them out",
                        classes));
  }
  if (!unscaled_.empty()) {
    notes.push_back("these have no quantization parameters, and get scale 1 and zero point 0: " +
                    some_of(unscaled_));
  }
  if (!densified_.empty())
    notes.push_back("these were sparse, and are written dense: " + some_of(densified_));
  return notes;
}

}  // namespace tensorgraft::torch
