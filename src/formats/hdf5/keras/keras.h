#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/json.h"
#include "formats/hdf5/keras/package.h"
#include "formats/hdf5/tree.h"
#include "formats/keras_config.h"

// What Keras means by the datasets of its files.

namespace tensorgraft::hdf5 {

// Keras 2 lists the names of its layers and their weights in attributes.

bool has_layer_names(const Tree& tree);
/// Replaces the tree's entries by those that the lists name, under those names.
KerasLayers name_by_lists(Tree& tree, Damage& damage);

// Keras 3 stores the variables of each object as `PATH/vars/0`, `PATH/vars/1` and so on.

/// The group that holds an object's variables, and that has its name as an attribute.
inline constexpr std::string_view variables_group = "vars";

/// One spelling for a class, its default name and its group: `Conv2D` and `conv2d_1` are `conv2d`.
std::string class_key(std::string_view name);
bool has_numbered_variables(const Tree& tree);
/// By the path of each object, in the order of their numbers.
std::map<std::string, std::vector<Entry*>> variables_by_owner(Tree& tree);
/// Whether the object at that path is an optimizer or a metric.
bool is_training_state(std::string_view owner);
/// Gives each weight its label and its place. `config` may be null.
KerasLayers label_weights(Tree& tree, const Json* config, const Package& package);
/// Tells the variables of optimizers and metrics from weights, and finds the weight of each slot.
/// label_weights() must have run. `frozen` has the weights that the config calls not trainable.
void describe_optimizers(Tree& tree, const std::set<std::string>& frozen);

/// The names of the weights of the layers that are not trainable.
std::set<std::string> frozen_weights(const Json& config, const KerasLayers& layers);

/// Adds what the graph of a functional or sequential model shows: which ids each table looks up,
/// and which features each layer reads. Throws data_loss or limit_exceeded.
void describe_by_config(const Json& config, const KerasLayers& layers, std::span<Entry> entries);

}  // namespace tensorgraft::hdf5
