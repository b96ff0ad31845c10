#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "io/path.h"
#include "tensorgraft/checkpoint.h"

// The files beside the weights that belong to the model. A folder may hold anything else too, such
// as a token or a training log, so an output takes only what is known by name or named by a config.

namespace tensorgraft::model_folder {

/// Whether a file is part of a tokenizer, and whether it has the tokens themselves.
bool is_tokenizer_file(std::string_view name);
bool holds_tokens(std::string_view name);
/// Whether a library reads settings of the model from it.
bool is_config_file(std::string_view name);
/// Either of those, or a model card or a licence.
bool is_own_file(std::string_view name);

/// A file in which a quantizer keeps its settings, apart from config.json.
struct QuantizerFile {
  std::string_view name;
  /// The method, where the file does not name it.
  std::string_view method;
};

inline constexpr auto quantizer_files = std::to_array<QuantizerFile>({
    {"quantization_config.json", ""},
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
    {"hf_quant_config.json", "modelopt"},
});

bool is_quantizer_file(std::string_view name);

/// The code and the files in subfolders that the folder's configs name, from the folder on.
std::vector<std::string> files_named_by_configs(const Path& folder);

/// Sets the traits' folder, and lists the model's own files in it.
void add_side_files(const Path& folder, Traits& traits);

/// The subfolders that a pipeline's index names. Empty for any other folder.
std::vector<std::string> components_of(const Path& folder);

}  // namespace tensorgraft::model_folder
