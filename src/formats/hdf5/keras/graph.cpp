#include "formats/hdf5/keras/graph.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "formats/hdf5/keras/call_weights.h"
#include "formats/hdf5/keras/keras.h"

namespace tensorgraft::hdf5 {
namespace {

/// The calls of a model that is used several times count each time.
constexpr std::size_t most_calls = 200'000;

using Calls = std::vector<Call*>;

Shape shape_in(const Json* list) {
  Shape shape;
  if (list == nullptr || list->type() != JsonType::array) return shape;
  for (const Json& size : list->array()) {
    if (size.type() == JsonType::array || size.type() == JsonType::object) return {};
    shape.push_back(size.type() == JsonType::null ? -1 : size.integer());
  }
  return shape;
}

/// Calls `take` for each tensor in a call's arguments, and appends the other values to `others`.
void scan(const Json& value, const std::function<void(const Json&)>& take, std::string& others) {
  if (value.type() == JsonType::object) {
    const Json* type = value.find("class_name");
    if (type != nullptr && type->type() == JsonType::string && type->string() == "__keras_tensor__")
      return take(value.at("config"));
    for (const Json& member : value.object()) {
      if (&member != type) scan(member, take, others);
    }
  } else if (value.type() == JsonType::array) {
    for (const Json& item : value.array()) scan(item, take, others);
  } else {
    others.append(others.empty() ? "" : ":")
        .append(value.type() == JsonType::null ? "_" : value.scalar_text());
  }
}

/// The `[layer, node, output]` triples in a model's `input_layers` or `output_layers`.
void add_histories(const Json& value, std::vector<const Json*>& histories) {
  const bool is_list = value.type() == JsonType::array;
  if (is_list && !value.array().empty() && value.array()[0].type() == JsonType::string)
    return histories.push_back(&value);
  for (const Json& item : is_list ? value.array() : value.object()) add_histories(item, histories);
}

class GraphReader {
 public:
  /// The results of one use of a layer. Only a model is taken to have several.
  Calls add(const Json& layer, const std::string& scope, const Calls& inputs,
            std::string arguments = {}) {
    const Json& settings = layer.at("config");
    const std::string& type = layer.at("class_name").string();
    const std::string path = child_of(scope, settings.at("name").string(), '/');
    if (++count_ > most_calls || path.size() > limits::name_bytes)
      throw limit_exceeded("its graph is too large");
    if (has_graph(layer)) return add_model(layer, path, inputs);
    return {&calls.emplace_back(Call{type, path, &settings, inputs, std::move(arguments)})};
  }

  static bool has_graph(const Json& model) {
    const Json* settings = model.find("config");
    return settings != nullptr && settings->find("layers") != nullptr &&
           (settings->find("input_layers") != nullptr ||
            model.at("class_name").string() == "Sequential");
  }

  Calls add_model(const Json& model, const std::string& scope, Calls inputs) {
    const Json& settings = model.at("config");
    if (settings.find("input_layers") != nullptr) return add_functional(settings, scope, inputs);
    for (const Json& layer : settings.at("layers").array()) {
      if (layer.at("class_name").string() == "InputLayer" && !inputs.empty()) continue;
      const Json* built = layer.find("build_config");
      if (built != nullptr && inputs.size() == 1 && inputs[0]->shape.empty())
        inputs[0]->shape = shape_in(built->find("input_shape"));
      inputs = add(layer, scope, inputs);
    }
    return inputs;
  }

  std::deque<Call> calls;

 private:
  struct Uses {
    const Json* layer;
    /// The results of those of its `inbound_nodes` that have been added.
    std::vector<Calls> results{};
  };
  using Layers = std::map<std::string, Uses>;

  /// Null while that use has not been added.
  static Call* result_of(const Layers& layers, const Json& history) {
    const std::vector<Json>& items = history.array();
    const auto uses = items.size() == 3 ? layers.find(items[0].string()) : layers.end();
    if (uses == layers.end()) throw data_loss("its graph names a layer that it does not have");
    auto use = static_cast<std::size_t>(items[1].integer());
    // The first use of a functional model may count from 1, after the one that defined it.
    if (use > 0 && uses->second.layer->at("config").find("input_layers") != nullptr) --use;
    if (use >= uses->second.results.size() || uses->second.results[use].empty()) return nullptr;
    const Calls& results = uses->second.results[use];
    return results[std::min<std::size_t>(items[2].integer(), results.size() - 1)];
  }

  /// False if one of its inputs is still to come, as happens with shared layers.
  bool add_next_use(Uses& uses, const Layers& layers, const std::string& scope) {
    const std::vector<Json>& nodes = uses.layer->at("inbound_nodes").array();
    if (uses.results.size() >= nodes.size()) return false;
    Calls inputs;
    std::string arguments;
    const auto take = [&](const Json& tensor) {
      inputs.push_back(result_of(layers, tensor.at("keras_history")));
      if (inputs.back() != nullptr) inputs.back()->shape = shape_in(tensor.find("shape"));
    };
    scan(nodes[uses.results.size()], take, arguments);
    if (++count_ > most_calls) throw limit_exceeded("its graph is too large");
    if (std::ranges::count(inputs, nullptr) > 0) return false;
    uses.results.push_back(add(*uses.layer, scope, inputs, std::move(arguments)));
    return true;
  }

  Calls add_functional(const Json& settings, const std::string& scope, const Calls& inputs) {
    Layers layers;
    std::vector<Uses*> in_order;
    for (const Json& layer : settings.at("layers").array())
      in_order.push_back(&layers.emplace(layer.at("name").string(), Uses{&layer}).first->second);
    std::vector<const Json*> histories;
    add_histories(settings.at("input_layers"), histories);
    for (std::size_t i = 0; i < histories.size(); ++i) {
      const auto input = layers.find(histories[i]->array()[0].string());
      if (input == layers.end()) throw data_loss("its graph names an input that it does not have");
      input->second.results = {inputs.size() == histories.size()
                                   ? Calls{inputs[i]}
                                   : add(*input->second.layer, scope, {})};
    }
    // A use must wait for its inputs, so this goes on until a round adds no call.
    for (std::size_t before = SIZE_MAX; before != calls.size();) {
      before = calls.size();
      for (Uses* uses : in_order) {
        while (add_next_use(*uses, layers, scope)) {
        }
      }
    }
    histories.clear();
    add_histories(settings.at("output_layers"), histories);
    Calls outputs;
    for (const Json* history : histories) outputs.push_back(result_of(layers, *history));
    if (std::ranges::count(outputs, nullptr) > 0)
      throw data_loss("its graph does not lead to its outputs");
    return outputs;
  }

  std::size_t count_ = 0;
};

void add_frozen(const Json& model, const std::string& path, std::vector<std::string>& frozen) {
  const Json* layers = GraphReader::has_graph(model) ? model.at("config").find("layers") : nullptr;
  for (const Json& layer :
       layers != nullptr ? std::span(layers->array()) : std::span<const Json>()) {
    const std::string own = child_of(path, layer.at("config").at("name").string(), '/');
    const Json* trainable = layer.at("config").find("trainable");
    if (trainable != nullptr && !trainable->boolean() && !GraphReader::has_graph(layer))
      frozen.push_back(own);
    add_frozen(layer, own, frozen);
  }
}

}  // namespace

std::set<std::string> frozen_weights(const Json& config, const KerasLayers& layers) {
  std::vector<std::string> frozen;
  try {
    add_frozen(config, "", frozen);
  } catch (const Error&) {
    // describe_by_config() tells of a config that cannot be read.
    return {};
  }
  std::set<std::string> weights;
  for (const std::string& path : frozen) {
    for (const std::string_view name : weights_within(layers, path)) weights.emplace(name);
  }
  return weights;
}

std::deque<Call> calls_of(const Json& model) {
  GraphReader reader;
  if (GraphReader::has_graph(model)) reader.add_model(model, "", {});
  return std::move(reader.calls);
}

}  // namespace tensorgraft::hdf5
