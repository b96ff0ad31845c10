#include <algorithm>
#include <memory>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "base/units.h"
#include "base/url.h"
#include "codec/inflated_source.h"
#include "codec/zip.h"
#include "formats/archive/archive.h"
#include "formats/archive/member_files.h"
#include "formats/archive/tar.h"

namespace tensorgraft::archive {
namespace {

std::optional<Wrapping> compression_of(const Candidate& file) {
  const std::string& head = file.head;
  if (head.starts_with("\x1f\x8b\x08")) return Wrapping::gzip;
  if (head.size() < 2 || head[0] != 'x' || !contains("\x01\x5e\x9c\xda", head.substr(1, 1)))
    return std::nullopt;
  // Two bytes say little, so the start must also inflate.
  try {
    std::string start(64, '\0');
    Inflater({file.file, 0, head.size()}, Wrapping::zlib).read(mutable_bytes_of(start));
    return Wrapping::zlib;
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return std::nullopt;
  }
}

bool is_archive(const Candidate& file) {
  return zip::starts_like_zip(file.head) || starts_like_tar(file.head) || compression_of(file);
}

/// The archive that a path such as `run.zip/last/model.pt` leads into.
std::optional<Candidate> archive_above(const Path& path) {
  const std::string& text = path.text();
  const std::size_t root = url_root_length(text);
  for (std::size_t end = text.rfind('/'); end > root && end != std::string::npos;
       end = text.rfind('/', end - 1)) {
    const Path above = path.with_text(text.substr(0, end));
    // In a store each question is a request, and a folder seldom has an extension.
    if (!contains(above.name(), ".") && path.is_remote()) continue;
    Candidate found(above);
    if (found.type == FileType::missing) continue;
    return is_archive(found) ? std::optional(std::move(found)) : std::nullopt;
  }
  return std::nullopt;
}

void add_zip_members(const SourcePtr& file, MemberFiles& files, Damage& damage) {
  const auto zip = std::make_shared<const zip::Reader>(SourceRange{file, 0, file->size()}, damage);
  std::uint64_t bytes_left = limits::unpacked(file->outermost().size());
  for (const zip::Member& member : zip->members()) {
    if (member.size > bytes_left) {
      throw limit_exceeded("the zip archive claims to hold over {}, which its size cannot",
                           human_bytes(limits::unpacked(file->outermost().size())));
    }
    bytes_left -= member.size;
    // Some Windows programs write their own separator.
    std::string name = member.name;
    std::ranges::replace(name, '\\', '/');
    files.add(name,
              {[zip, &member](std::string path) { return zip->open(member, std::move(path)); }});
  }
}

/// What gunzip would call the content.
std::string inflated_name(const Path& path) {
  std::string name = path.name();
  for (const std::string_view suffix : {".gz", ".gzip", ".z"}) {
    if (name.size() > suffix.size() + 2 && lowercase(name).ends_with(suffix))
      return name.substr(0, name.size() - suffix.size());
  }
  return name;
}

/// The archive as a folder.
Path mounted(const Candidate& archive, Damage& damage) {
  int layers = 1;
  for (const Source* at = archive.file.get(); at->frame() != nullptr; ++layers)
    at = at->frame()->source.get();
  if (layers > limits::archive_nesting)
    throw limit_exceeded("it lies in too many archives. Unpack some of them first");

  const auto files = std::make_shared<MemberFiles>(archive.path, *archive.file);
  if (zip::starts_like_zip(archive.head)) {
    add_zip_members(archive.file, *files, damage);
  } else if (starts_like_tar(archive.head)) {
    add_tar_members(archive.file, *files, damage);
  } else {
    const std::string name = inflated_name(archive.path);
    const SourcePtr content =
        inflated_file(archive.path.child(name).text(), archive.file,
                      compression_of(archive).value_or(Wrapping::gzip), damage);
    if (starts_like_tar(content->read_string(0, std::min<std::uint64_t>(content->size(), 512)))) {
      add_tar_members(content, *files, damage);
    } else {
      files->add(name, {[content](const std::string&) { return SourcePtr(content); }});
    }
  }
  return {archive.path.text(), files};
}

/// Goes down while a folder holds just one thing, besides macOS's own files.
Path content_of(Path folder) {
  // A link may lead back to its own folder.
  for (int depth = 0; depth < limits::nesting && folder.is_directory(); ++depth) {
    std::vector<std::string> names = folder.list();
    if (names.size() > 1) {
      // macOS keeps a file's attributes in a second file, `._NAME`.
      std::erase_if(names, [](std::string_view name) {
        return name.starts_with("._") || name == ".DS_Store";
      });
    }
    if (names.size() != 1) break;
    folder = folder.child(names.front());
  }
  return folder;
}

void refuse_first_torch_format(const Path& root) {
  for (const char* name : {"storages", "tensors", "pickle"}) {
    if (!root.child(name).is_file()) return;
  }
  throw unimplemented(
      "this is the tar format of torch 0.1, which tensorgraft does not read. Load it with torch, "
      "and save it again");
}

std::optional<Path> locate(const Candidate& candidate) {
  const bool is_claimed = candidate.type == FileType::missing
                              ? archive_above(candidate.path).has_value()
                              : is_archive(candidate);
  return is_claimed ? std::optional(candidate.path) : std::nullopt;
}

Contents open(const Candidate& located, Damage& damage) {
  const std::optional<Candidate> above =
      located.type == FileType::missing ? archive_above(located.path) : std::nullopt;
  const Candidate& archive = above ? *above : located;
  const std::size_t known = damage.errors().size();
  const Path root = within_file(archive.path.text(), [&] { return mounted(archive, damage); });
  refuse_first_torch_format(root);
  const bool is_damaged = damage.errors().size() > known;
  const bool covers_values =
      !starts_like_tar(archive.head) && !is_damaged && !damage.has_unchecked_values();

  Contents contents =
      open_file(above ? root.with_text(located.path.text()) : content_of(root), damage);
  if (covers_values) damage.note_checked_values();
  if (!contents.traits.archive) contents.traits.archive = std::make_shared<const Path>(root);
  return contents;
}

}  // namespace

FormatReader reader() { return {.locate = locate, .open = open, .precedence = Precedence::last}; }

}  // namespace tensorgraft::archive
