#include <algorithm>
#include <array>

#include "base/format.h"
#include "formats/torch/builder.h"

namespace tensorgraft::torch {

std::string qualified_name(std::string_view module, std::string_view name) {
  return formatted("{}.{}", module == "__builtin__" ? "builtins" : module, name);
}

bool is_allowed_global(std::string_view module, std::string_view name) {
  constexpr auto allowed = std::to_array<std::string_view>({
      "collections.OrderedDict",
      "collections.Counter",
      "_codecs.encode",
      "builtins.set",
      "builtins.bytearray",
      "builtins.complex",
      "torch.Size",
      "torch.device",
      "torch.Tensor",
      "torch.nn.parameter.Parameter",
      "torch.serialization._get_layout",
      "torch._tensor._rebuild_from_type_v2",
      "torch.storage.TypedStorage",
      "torch.storage.UntypedStorage",
  });
  if (module == "torch._utils") return name.starts_with("_rebuild_");
  if (module == "torch") {
    // Dtypes, quantization schemes, and the classes of storages and tensors.
    constexpr std::array stems{"float", "bfloat", "int",     "uint", "qint",
                               "quint", "bool",   "complex", "bits", "per_"};
    const auto starts_name = [&](std::string_view stem) { return name.starts_with(stem); };
    if (std::ranges::any_of(stems, starts_name) || name.ends_with("Storage") ||
        name.ends_with("Tensor"))
      return true;
  }
  return std::ranges::count(allowed, qualified_name(module, name)) > 0;
}

}  // namespace tensorgraft::torch
