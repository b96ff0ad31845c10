#pragma once

#include <string_view>

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::torch {

inline constexpr std::string_view format_name = "torch";

/// What torch.save and torch.jit.save write: zip archives and the legacy stream.
FormatReader reader();
/// Folders of torch.distributed.checkpoint.
FormatReader dcp_reader();
/// Folders with a torch.save file for each rank: DeepSpeed, FSDP, Megatron and Meta's Llama.
FormatReader ranks_reader();
/// What pickle.dump, joblib.dump and paddle.save write.
FormatReader pickle_reader();
/// What torch.export.save writes.
FormatReader pt2_reader();
/// Zip archives.
FormatWriter writer();
FormatWriter dcp_writer();

}  // namespace tensorgraft::torch
