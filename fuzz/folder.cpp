#include "folder.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "codec/sstable.h"
#include "codec/zip.h"
#include "io/path.h"
#include "kernels/crc.h"

namespace tensorgraft::fuzz {
namespace {

constexpr std::string_view mark = "@@@@";

using Parts = std::vector<std::pair<std::string_view, std::string_view>>;

std::string_view take(std::string_view& input) {
  const std::string_view taken = input.substr(0, input.find(mark));
  input.remove_prefix(std::min(taken.size() + mark.size(), input.size()));
  return taken;
}

std::string table_of(const Parts& parts) {
  sstable::Writer table;
  for (const auto& [key, value] : std::map(parts.begin(), parts.end())) table.add(key, value);
  return table.finish();
}

/// Each CRC is 0, which counts as not recorded.
std::string zip_of(const Parts& parts) {
  const auto zeros = [](std::size_t count) { return std::string(count, '\0'); };
  std::string members;
  std::string directory;
  for (const auto& [name, content] : parts) {
    const std::string size = encoded<std::uint32_t>(content.size());
    std::string fields = zeros(14);
    fields.append(size).append(size).append(encoded<std::uint32_t>(name.size()));
    directory.append(encoded(zip::central_header)).append(zeros(2)).append(fields);
    directory.append(zeros(10)).append(encoded<std::uint32_t>(members.size())).append(name);
    members.append(encoded(zip::local_header)).append(fields).append(name).append(content);
  }
  return members + directory + encoded(zip::end_record) + zeros(6) +
         encoded<std::uint16_t>(parts.size()) + encoded<std::uint32_t>(directory.size()) +
         encoded<std::uint32_t>(members.size()) + zeros(2);
}

std::string content_of(std::string_view file, const Parts& parts) {
  if (file.ends_with(".index") || file.ends_with(".v1")) return table_of(parts);
  if (file.ends_with(".pt") || file.ends_with(".pth") || file.ends_with(".npz"))
    return zip_of(parts);
  std::string content = encoded<std::uint64_t>(parts[0].second.size());
  for (const auto& part : parts) content += part.second;
  return content;
}

/// An OCDBT manifest or node has a magic number, its whole size, and at its end a checksum.
std::string with_ocdbt_checksums(std::string content) {
  constexpr std::string_view magic = "\x0c\xdb";
  constexpr std::size_t least = 16;
  for (std::size_t at = 0;
       (at = content.find(magic, at)) != std::string::npos && fits(at, least, content.size());
       ++at) {
    // A manifest is a file of its own, so it may change its size.
    if (at == 0 && content[2] == '\x3a') store<std::uint64_t>(&content[4], content.size());
    const auto size = load<std::uint64_t>(&content[at + 4]);
    if (size < least || !fits(at, size, content.size())) continue;
    const Bytes covered = bytes_of(content).subspan(at, size - sizeof(std::uint32_t));
    store(&content[at + covered.size()], crc_of(CrcKind::crc32c, covered));
  }
  return content;
}

}  // namespace

Folder::Folder(std::string_view input)
    : directory_(formatted("/dev/shm/tensorgraft-fuzz-{}", ::getpid())) {
  std::filesystem::create_directory(directory_);
  if (input.find(mark) == std::string_view::npos) {
    first_ = write("input", input);
    return;
  }
  first_ = directory_;
  std::map<std::string_view, Parts> containers;
  for (bool is_first = true; !input.empty(); is_first = false) {
    const std::string_view name = take(input);
    const std::string_view content = take(input);
    const std::string_view file = name.substr(0, name.find(':'));
    if (!is_plain_relative_path(file) || file.size() > 200) continue;
    if (is_first) first_ = path_of(file);
    if (file == name) {
      write(file, with_ocdbt_checksums(std::string(content)));
    } else {
      containers[file].emplace_back(name.substr(file.size() + 1), content);
    }
  }
  for (const auto& [file, parts] : containers) write(file, content_of(file, parts));
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::string Folder::path_of(std::string_view name) const {
  return formatted("{}/{}", directory_, name);
}

std::string Folder::write(std::string_view name, std::string_view content) const {
  std::string path = path_of(name);
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

}  // namespace tensorgraft::fuzz
