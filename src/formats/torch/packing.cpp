#include "formats/torch/packing.h"

#include "base/format.h"
#include "checkpoint/record.h"
#include "codec/zip.h"
#include "formats/torch/assembly.h"
#include "formats/torch/resumed.h"

namespace tensorgraft::torch {

pickle::Value object_tree_of(const Checkpoint& checkpoint, Builder& builder) {
  const auto* extras = extras_of<TorchExtras>(checkpoint);
  // Under --root, only the part below it is written.
  const bool is_resumed =
      extras != nullptr && extras->resumed_state() != nullptr && extras->root().empty();
  return is_resumed ? assemble_resumed(checkpoint.entries(), *extras, builder)
                    : assemble(checkpoint.entries(), extras, builder);
}

void add_archive(Segments& out, Pickled contents, std::string record) {
  // What torch gives its own records, so that mmap=True finds the data aligned.
  constexpr std::uint64_t alignment = 64;
  // There is no .format_version: with it, torch may assume its own layout rather than read ours.
  zip::Writer archive(out, alignment);
  archive.reserve(contents.storages.size() + 4);
  archive.add("archive/data.pkl", std::move(contents.pickle));
  archive.add("archive/byteorder", "little");
  std::size_t key = 0;
  for (const Builder::NewStorage& storage : contents.storages) {
    archive.add(formatted("archive/data/{}", key++), storage.tensor.bytes(),
                [&]() -> zip::Writer::CrcOf {
                  return [crc = out.add_tensor(storage.tensor, storage.name, CrcKind::crc32)] {
                    return crc->value.load();
                  };
                });
  }
  archive.add("archive/version", "3\n");
  if (!record.empty()) archive.add(formatted("archive/{}", record_name), std::move(record));
  archive.finish();
}

}  // namespace tensorgraft::torch
