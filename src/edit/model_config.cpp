#include "edit/model_config.h"

#include "base/errors.h"
#include "codec/json.h"
#include "formats/model_folder.h"
#include "io/path.h"

namespace tensorgraft {

ModelConfig::ModelConfig(const Traits& traits) {
  for (const std::string& file : traits.side_files) {
    if (Path(file).name() != model_folder::config_name) continue;
    try {
      const Json config = Json::read_file(*Path(file).open());
      for (const Json* part : {config.find("text_config"), &config}) {
        const Json* size = part != nullptr ? part->find("vocab_size") : nullptr;
        if (size != nullptr) vocab_size_ = size->integer();
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the edit does not depend on it.
    }
  }
}

std::optional<std::string> ModelConfig::stale_note(const Shape& before, const Shape& after) const {
  for (std::size_t axis = 0; before.size() == after.size() && axis < before.size(); ++axis) {
    if (before[axis] != vocab_size_ || after[axis] == before[axis]) continue;
    return formatted("config.json still has vocab_size {}. Set it to {} for the result to load",
                     before[axis], after[axis]);
  }
  return std::nullopt;
}

}  // namespace tensorgraft
