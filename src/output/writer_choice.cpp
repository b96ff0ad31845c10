#include "output/writer_choice.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "formats/rewriter.h"

namespace tensorgraft {
namespace {

/// The extension must not promise a format that the output does not have.
void require_true_extension(const Path& path, const FormatWriter& writer) {
  static const std::vector<std::string_view> others = split(
      "gguf ggml onnx h5 hdf5 keras pb tflite npy msgpack pt2 mlmodel engine ckpt pkl pickle tar "
      "nemo gz tgz joblib pdparams",
      ' ');
  const std::string name = lowercase(path.name());
  const std::string_view extension = last_segment(name, '.');
  if (path.means_directory() || !contains(name, ".") || !is_among(extension, others) ||
      is_among(extension, writer.shared_extensions))
    return;
  throw invalid_argument(
      "a file named *.{} would hold the {} format. Give the output the extension of its format, or "
      "say --to",
      extension, writer.name);
}

void require_original(const Checkpoint& checkpoint, const FormatWriter& writer) {
  if (checkpoint.traits().format == writer.name && extras_of<Original>(checkpoint) != nullptr)
    return;
  throw invalid_argument(
      "the {} format holds more than tensors, so it is written only as a copy of such a file with "
      "other values. Save the new model in that format, and use `tensorgraft graft SOURCE --into "
      "THAT -o OUTPUT`. For another format under that name, say --to",
      writer.name);
}

void require_linkable(const FormatWriter& writer, const Path& path, const SaveOptions& options) {
  if (!writer.can_link) {
    throw invalid_argument(
        "--link needs a TensorFlow output: {} keeps its names and its values in one file",
        writer.name);
  }
  if (path.is_remote()) throw invalid_argument("--link needs a local output");
  if (options.shard_size > 0) {
    throw invalid_argument("--link keeps the data files as they are, so it takes no --shard-size");
  }
}

}  // namespace

const FormatWriter& choose_writer(const Checkpoint& checkpoint, const Path& path,
                                  const std::string& requested) {
  const std::span<const FormatWriter> writers = format_writers();
  if (!requested.empty()) {
    const auto named = std::ranges::find(writers, requested, &FormatWriter::name);
    if (named != writers.end()) return *named;
    std::vector<std::string> names;
    for (const FormatWriter& writer : writers) names.emplace_back(writer.name);
    throw invalid_argument("cannot write the format {}; choose from {}", in_quotes(requested),
                           joined(names, ", "));
  }
  const auto has_extension = [name = lowercase(path.name())](const FormatWriter& writer) {
    return std::ranges::any_of(writer.extensions,
                               [&](std::string_view one) { return name.ends_with(one); });
  };
  const auto own = std::ranges::find(writers, checkpoint.traits().format, &FormatWriter::name);
  if (own != writers.end() && has_extension(*own)) return *own;
  if (const auto named = std::ranges::find_if(writers, has_extension); named != writers.end())
    return *named;
  // A graft into a spec has its source's format, but none of that file.
  const bool keeps_own = own != writers.end() &&
                         (!own->needs_original || extras_of<Original>(checkpoint) != nullptr) &&
                         (own->is_default_for == nullptr || own->is_default_for(checkpoint));
  const FormatWriter& writer = keeps_own ? *own : writers.front();
  require_true_extension(path, writer);
  return writer;
}

void require_usable(const FormatWriter& writer, const Checkpoint& checkpoint, const Path& path,
                    const SaveOptions& options) {
  if (writer.needs_original) require_original(checkpoint, writer);
  if (options.link) require_linkable(writer, path, options);
}

}  // namespace tensorgraft
