#pragma once

#include <string_view>

#include "match/model/model.h"

// What the names and facts of a model's weights say of which are lookup tables.

namespace tensorgraft::matching {

/// The path of an entry's layer; for Keras, as the author called it.
std::string_view authors_path(const Model& model, const Entry& entry);
/// Whether that path has a word for any of the concepts.
bool is_called(const Model& model, const Entry& entry, Concepts concepts);

/// Whether a segment is the name of a layer that multiplies, such as `emb_proj` or `fc1`.
bool names_dense_layer(std::string_view segment);

/// Whether its facts or its name say that it is a table.
bool is_named_table(const Model& model, const Entry& entry);
/// Whether it is a matrix without a bias, whose name is its author's own and no word for a layer.
bool may_be_table(const Model& model, const Entry& entry);

}  // namespace tensorgraft::matching
