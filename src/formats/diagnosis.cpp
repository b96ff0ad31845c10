#include "formats/diagnosis.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

using namespace std::string_view_literals;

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
    {0, "\x1f\x8b\x08", "gzip", "tar -xf` or `gunzip"},
    {0, "BZh", "bzip2", "tar -xf` or `bunzip2"},
    {0, "\xfd\x37zXZ", "xz", "tar -xf` or `unxz"},
    {0, "\x28\xb5\x2f\xfd", "zstd", "tar -xf` or `unzstd"},
    {0, "7z\xbc\xaf\x27\x1c", "7z", "7z x"},
    {0, "Rar!\x1a\x07", "RAR", "unrar x"},
    {257, "ustar", "tar", "tar -xf"},
});

constexpr std::string_view load_and_save = "Load it with its own library, and save the arrays";
constexpr auto foreign_formats = std::to_array<Signature>({
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras writes",
     "Load it with Keras or h5py, and save the arrays"},
    {4, "TFL3", "a TensorFlow Lite model", "Use the checkpoint that it was made from"},
    {0, "\x80\x02", "a pickle that torch.save did not write", load_and_save},
    {0, "\x80\x03", "a pickle that torch.save did not write", load_and_save},
    {0, "\x80\x04\x95", "a pickle that torch.save did not write", load_and_save},
    {0, "\x80\x05\x95", "a pickle that torch.save did not write", load_and_save},
});

Error not_read(std::string_view name, std::string_view advice) {
  return unimplemented("this is {}, which tensorgraft does not read. {}", name, advice);
}

/// ONNX has no magic number. A model starts with its small IR version, and then its producer, its
/// domain, its own version, a doc string or its graph.
bool is_onnx(std::string_view head) {
  return head.size() > 3 && head[0] == 0x08 && head[1] >= 3 && head[1] < 0x20 &&
         contains("\x12\x1a\x22\x28\x32\x3a"sv, head.substr(2, 1));
}

std::optional<Error> as_other_format(const Candidate& file) {
  for (const Signature& archive : archives) {
    if (!archive.matches(file.head)) continue;
    return data_loss("this is a {} archive. Unpack it first, with `{}`", archive.name,
                     archive.advice);
  }
  // The start of a legacy torch file is a pickle too.
  constexpr std::size_t telling_bytes = 16;
  if (file.head.size() < telling_bytes) return std::nullopt;
  for (const Signature& format : foreign_formats) {
    if (format.matches(file.head)) return not_read(format.name, format.advice);
  }
  if (is_onnx(file.head)) return not_read("an ONNX model", load_and_save);
  return std::nullopt;
}

std::optional<Error> as_failed_download(const Candidate& file) {
  if (file.head.empty()) return data_loss("the file is empty. Copy or download it again");
  if (std::optional<Error> pointer = as_pointer(file)) return pointer;
  return as_server_reply(file);
}

Error without_checkpoint(const Path& directory) {
  for (const char* mark : {"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"}) {
    if (directory.child(mark).exists()) return not_read("an Orbax checkpoint", load_and_save);
  }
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
