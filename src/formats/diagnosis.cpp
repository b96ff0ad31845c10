#include "formats/diagnosis.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/protobuf_stream.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

/// The rest of the text after `opener`, up to `closer`.
std::string_view between(std::string_view text, std::string_view opener, char closer) {
  const std::size_t start = text.find(opener);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + opener.size());
  return trimmed(text.substr(0, text.find(closer)));
}

std::optional<Error> as_pointer(const Candidate& file) {
  if (!file.head.starts_with("version https://git-lfs.")) return std::nullopt;
  const std::optional<std::uint64_t> size = parse_unsigned(between(file.head, "\nsize ", '\n'));
  return data_loss(
      "this is a git-lfs pointer, not the file{} that it stands for. Run `git lfs pull`",
      size ? " of " + counted(*size, "byte") : "");
}

std::optional<Error> as_server_reply(const Candidate& file) {
  const std::string text = decode_text(file.head);
  const std::string lower = lowercase(trimmed(text));
  const auto reply = [](std::string_view kind, std::string_view gist) {
    return data_loss(
        "this is {} that was saved in place of the file{}. Check the address and your access, and "
        "download it again",
        kind, gist.empty() ? "" : ": " + in_quotes(gist.substr(0, 200)));
  };
  if (lower.starts_with("<!doctype html") || (lower.starts_with('<') && contains(lower, "<html"))) {
    return reply("an HTML page", between(text, "<title>", '<'));
  }
  if (lower.starts_with('<') && contains(lower, "<error>")) {
    return reply("an XML error", between(text, "<Message>", '<'));
  }
  const bool complains =
      std::ranges::any_of(std::array{"\"error\"", "\"errors\"", "\"message\"", "\"detail\""},
                          [&](std::string_view key) { return contains(lower, key); });
  if (lower.starts_with('{') && complains && !contains(lower, "\"tensors\"")) {
    return reply("a JSON error", trimmed(text));
  }
  return std::nullopt;
}

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view name;
  std::string_view advice;

  bool matches(std::string_view head) const {
    return head.size() >= offset && head.substr(offset).starts_with(magic);
  }
};

constexpr auto archives = std::to_array<Signature>({
    {0, "BZh", "bzip2", "tar -xf` or `bunzip2"},
    {0, "\xfd\x37zXZ", "xz", "tar -xf` or `unxz"},
    {0, "\x28\xb5\x2f\xfd", "zstd", "tar -xf` or `unzstd"},
    {0, "7z\xbc\xaf\x27\x1c", "7z", "7z x"},
    {0, "Rar!\x1a\x07", "RAR", "unrar x"},
    {0, "\x04\x22\x4d\x18", "LZ4", "unlz4"},
});

constexpr std::string_view use_original = "Use the checkpoint that it was made from";
constexpr std::string_view convert_to_gguf =
    "Convert it to GGUF, or use the checkpoint that it was made from";
constexpr std::string_view core_ml = "a Core ML model";
constexpr auto foreign_formats = std::to_array<Signature>({
    {4, "TFL3", "a TensorFlow Lite model", use_original},
    {4, "ORTM", "a model in ONNX Runtime's own format", "Use the .onnx file that it was made from"},
    {4, "ET12", "an ExecuTorch program", use_original},
    {0, "lmgg", "a ggml model", convert_to_gguf},
    {0, "fmgg", "a ggml model", convert_to_gguf},
    {0, "tjgg", "a ggml model", convert_to_gguf},
    {0, "algg", "a ggml adapter", convert_to_gguf},
});

Error not_read(std::string_view name, std::string_view advice) {
  return unimplemented("this is {}, which tensorgraft does not read. {}", name, advice);
}

/// The numbers of the first fields of a protobuf message, as far as its first bytes show them.
/// Those of varints are negative.
std::vector<std::int64_t> first_fields(const Candidate& file) {
  std::vector<std::int64_t> numbers;
  Cursor head(memory_range("", file.head));
  try {
    while (numbers.size() < 8) {
      const protobuf::Field field = protobuf::read_field(head, file.file->size());
      const auto number = static_cast<std::int64_t>(field.number);
      numbers.push_back(field.wire == protobuf::delimited ? number : -number);
      head.skip(field.size());
    }
  } catch (const Error&) {
    return numbers;
  }
  return numbers;
}

/// Neither has a magic number. Core ML starts with its version and its description, and Caffe with
/// a name, perhaps some inputs, and its layers, which were field 2 and are now field 100.
std::optional<Error> as_other_protobuf(const Candidate& file) {
  const std::vector<std::int64_t> fields = first_fields(file);
  if (fields.size() > 1 && fields[0] == -1 && fields[1] == 2)
    return not_read(core_ml, use_original);
  const auto layers = std::ranges::find_if_not(fields, [](std::int64_t one) {
    return one == 1 || one == 3 || one == -4 || one == -5 || one == 8;
  });
  if (layers != fields.end() &&
      (*layers == 100 || (*layers == 2 && file.path.name().ends_with(".caffemodel"))))
    return not_read("a Caffe model", "Load it with Caffe or OpenCV, and save the arrays");
  return std::nullopt;
}

std::optional<Error> as_other_format(const Candidate& file) {
  for (const Signature& archive : archives) {
    if (!archive.matches(file.head)) continue;
    return data_loss("this is a {} archive. Unpack it first, with `{}`", archive.name,
                     archive.advice);
  }
  for (const Signature& format : foreign_formats) {
    if (format.matches(file.head)) return not_read(format.name, format.advice);
  }
  return as_other_protobuf(file);
}

std::optional<Error> as_failed_download(const Candidate& file) {
  if (file.head.empty()) return data_loss("the file is empty. Copy or download it again");
  if (std::optional<Error> pointer = as_pointer(file)) return pointer;
  return as_server_reply(file);
}

Error without_checkpoint(const Path& directory) {
  if (directory.child("Data/com.apple.CoreML").exists() ||
      directory.child("coremldata.bin").exists())
    return not_read(core_ml, use_original);
  for (const std::string& name : directory.list()) {
    if (name.starts_with('.') || !directory.child(name).is_file()) continue;
    const Candidate file(directory.child(name));
    std::optional<Error> error = as_pointer(file);
    if (!error) error = as_other_format(file);
    if (error) {
      return not_found("the directory holds no checkpoint. Of {}: {}", in_quotes(name),
                       error->cause());
    }
  }
  return not_found("the directory holds no checkpoint");
}

}  // namespace

Error unrecognised(const Candidate& candidate) {
  if (candidate.type == FileType::directory) return without_checkpoint(candidate.path);
  if (candidate.type == FileType::missing) {
    Nearest nearest(candidate.path.name());
    for (const std::string& name : candidate.path.parent().list()) nearest.consider(name);
    return not_found("no such file or checkpoint").with_hint(nearest.hint());
  }
  if (std::optional<Error> error = as_failed_download(candidate)) return *error;
  if (std::optional<Error> error = as_other_format(candidate)) return *error;
  return data_loss(
      "not a checkpoint that tensorgraft reads, or one that is truncated or damaged: "
      "it has {} and starts with {}",
      counted(candidate.file->size(), "byte"), in_quotes(candidate.head.substr(0, 24)));
}

Error diagnosed(const Error& error, FileSystem& files) {
  if (error.kind() != ErrorKind::data_loss || !Path(error.file(), files).is_file()) return error;
  const Candidate file(Path(error.file(), files));
  // An empty file has been called so already, or truncated.
  std::optional<Error> better = file.head.empty() ? std::nullopt : as_failed_download(file);
  if (!better) return error;
  if (const std::optional<std::string>& tensor = error.tensor()) better->in_tensor(*tensor);
  return better->in_file(error.file());
}

}  // namespace tensorgraft
