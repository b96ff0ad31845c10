// What a torch file holds besides tensors, for people to read.

#include <algorithm>

#include "base/format.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/npy.h"
#include "codec/pickle_bytes.h"
#include "formats/torch/extras.h"
#include "kernels/numbers.h"
#include "tensor/impl.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

constexpr std::size_t deepest_value = 32;

/// Lightning keeps Hydra's settings as OmegaConf nodes, each with its parent and much else.
Value without_wrapper(Value value) {
  if (!value.module().starts_with("omegaconf")) return value;
  return value.find("_content").value_or(value.find("_val").value_or(value));
}

/// Such as the np.float64 that a metric returns. False when the value is something else.
bool write_numpy_scalar(JsonWriter& json, Value value) {
  if (!value.module().starts_with("numpy") || value.name() != "scalar") return false;
  const Value type = value[pickle::arguments][0];
  const auto descr = numpy::parse_descr(std::string(type[pickle::state][1].text()) +=
                                        type[pickle::arguments][0].text());
  const std::optional<std::string> bytes = pickle::bytes_in(value[pickle::arguments][1]);
  if (!descr || descr->big_endian || !bytes || !is_real(descr->dtype) ||
      std::ssize(*bytes) != info(descr->dtype).cell_bytes) {
    return false;
  }
  long double number = 0;
  widen(descr->dtype, bytes_of(*bytes), &number);
  if (is_floating(descr->dtype)) {
    json.real(static_cast<double>(number));
  } else {
    json.literal(formatted("{:.0f}", number));
  }
  return true;
}

/// Lists what is in dicts under names of its own, as tensors are, and all else as JSON.
class ValueCollector {
 public:
  explicit ValueCollector(const pickle::Document& document) : work_left_(most_steps_in(document)) {}

  void add(const std::string& name, Value value) {
    value = without_wrapper(value);
    const std::optional<Value> dict = value.mapping();
    const bool holds_dicts = value.is_sequence() && !value.items().empty() &&
                             without_wrapper(value[0]).mapping().has_value();
    if (((dict && !dict->items().empty()) || holds_dicts) && may_enter(value, name.size())) {
      ancestors_.push_back(value.identity());
      const Value container = dict.value_or(value);
      const std::size_t step = dict ? 2 : 1;
      for (std::size_t i = step - 1; i < container.items().size() && work_left_ > 0; i += step) {
        add(child_of(name, key_text(container, i), separator), container[i]);
      }
      ancestors_.pop_back();
      return;
    }
    JsonWriter json(0);
    write(json, value);
    values.push_back({name, json.finish()});
    spend(name.size());
  }

  std::vector<OtherValue> values;

 private:
  /// Shared references can make a small pickle unfold without end.
  void spend(std::size_t bytes) { work_left_ -= std::min(work_left_, 1 + (bytes / 256)); }

  /// False within a cycle, too.
  bool may_enter(Value value, std::size_t bytes) {
    spend(bytes);
    return work_left_ > 0 && ancestors_.size() < deepest_value &&
           std::ranges::count(ancestors_, value.identity()) == 0;
  }

  void write(JsonWriter& json, Value value) {
    value = without_wrapper(value);
    if (value.is(Type::none)) {
      json.null();
    } else if (value.is(Type::boolean)) {
      json.boolean(value.integer() != 0);
    } else if (value.is(Type::integer)) {
      json.literal(std::to_string(value.integer()));
    } else if (value.is(Type::real)) {
      json.real(value.real());
    } else if (!may_enter(value, value.is_string() ? value.text().size() : 0)) {
      json.string("...");
    } else if (value.is_string()) {
      json.string(value.text());
    } else {
      ancestors_.push_back(value.identity());
      write_composite(json, value);
      ancestors_.pop_back();
    }
  }

  void write_composite(JsonWriter& json, Value value) {
    if (const std::optional<Value> dict = value.mapping()) {
      json.begin_object();
      for (std::size_t i = 1; i < dict->items().size() && work_left_ > 0; i += 2) {
        const std::string key = key_text(*dict, i);
        spend(key.size());
        write(json.key(key), (*dict)[i]);
      }
      json.end();
    } else if (value.is_sequence() || value.is(Type::set) || value.is(Type::frozenset)) {
      json.begin_array();
      for (const Value item : value.items()) write(json, item);
      json.end();
    } else if (!write_numpy_scalar(json, value)) {
      json.string(label_of(value));
    }
  }

  /// An object is shown by its class and the words that it was made from.
  static std::string label_of(Value value) {
    if (value.is(Type::big_integer)) return "<a very large integer>";
    if (const auto bytes = pickle::bytes_in(value))
      return "<" + counted(bytes->size(), "byte") + ">";
    std::string label = formatted("<{}.{}", value.module(), value.name());
    for (std::size_t i = 0; value.is(Type::object) && i < value[pickle::arguments].items().size();
         ++i) {
      const Value argument = value[pickle::arguments][i];
      if (argument.is_string() && label.size() < 200)
        label.append(" ").append(argument.text().substr(0, 200));
    }
    return label + ">";
  }

  std::uint64_t work_left_;
  std::vector<const void*> ancestors_;
};

}  // namespace

std::vector<OtherValue> TorchExtras::values() const {
  ValueCollector collector(tree_->archive.document);
  for (const Other& other : others()) collector.add(other.name, other.value);
  return std::move(collector.values);
}

}  // namespace tensorgraft::torch
