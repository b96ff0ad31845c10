#include "embeddings/find/companions.h"

#include <algorithm>

#include "audit/rules.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "tensor/impl.h"

namespace tensorgraft::embeddings {
namespace {

/// The weight that an entry gives its value to, or empty. The facts know all but the adapters of
/// embedding layers: PEFT's `L.lora_embedding_A.default` and Keras' `L/lora_embeddings_a`.
std::string weight_served_by(const Entry& entry) {
  if (gives_value(entry)) return entry.variable;
  const std::size_t mark = entry.name.find("lora_embedding");
  if (entry.role != Role::weight || mark == 0 || mark == std::string::npos) return "";
  return entry.name.substr(0, mark) +
         (entry.name[mark - 1] == '/' ? "embeddings" : "base_layer.weight");
}

}  // namespace

bool is_quantized(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  return tensor.impl().has_scales() || is_packed(dtype) || info(dtype).kind == DTypeKind::opaque;
}

Choice::Option dequantize_option() { return {{"--dequantize float32"}, "the readers want floats"}; }

void add_concerns_of_edits(const Checkpoint& checkpoint, const EntryNames& exported,
                           std::vector<Concern>& concerns) {
  const auto is_unrelated = [&](const std::string& name) {
    const Entry* entry = checkpoint.find(name);
    return entry != nullptr && !exported.contains(name) && !exported.contains(entry->variable);
  };
  for (Concern concern : checkpoint.traits().concerns) {
    std::vector<std::string>& tensors = concern.check.tensors;
    const bool is_settled = std::erase_if(tensors, is_unrelated) > 0 && tensors.empty();
    if (!is_settled && concern.check.kind != "optimizer") concerns.push_back(std::move(concern));
  }
}

void add_companion_concern(const Checkpoint& checkpoint, const EntryNames& exported,
                           std::vector<Concern>& concerns) {
  std::vector<std::string> left_behind;
  for (const Entry& entry : checkpoint.entries()) {
    if (exported.contains(weight_served_by(entry)) && !exported.contains(entry.name))
      left_behind.push_back(entry.name);
  }
  if (left_behind.empty()) return;
  concerns.push_back(
      {.check =
           {"companion", std::move(left_behind),
            "the export would lack these scales, adapters or factors of its tables or weights"},
       .when_accepted = "the readers apply them, or want the stored values alone"});
}

}  // namespace tensorgraft::embeddings
