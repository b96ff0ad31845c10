#include "formats/archive/member_files.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::archive {
namespace {

/// What a member counts for besides its name. The smallest zip member takes more of the file.
constexpr std::uint64_t member_bytes = 64;

/// Without `.`, `..` and spare slashes. Empty for a name that leads outside, or is no file's.
std::string normal_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('/'), name.size()));
  if (name.size() > limits::name_bytes) return {};
  std::string normal = std::filesystem::path(name).lexically_normal();
  const bool is_inside = is_plain_relative_path(normal);
  return is_inside && !below(normal, "__MACOSX", '/') ? normal : "";
}

Error read_only(const std::string& path) {
  return invalid_argument("nothing can be written inside an archive").in_file(path);
}

}  // namespace

MemberFiles::MemberFiles(const Path& archive, const Source& file)
    : roots_{archive.text(), archive.absolute().text()},
      is_remote_(archive.is_remote()),
      index_bytes_left_(limits::inflation(file.outermost().size())) {}

void MemberFiles::add(std::string_view name, Member member) {
  const std::uint64_t bytes = member_bytes + name.size() + member.target.size();
  if (bytes > index_bytes_left_)
    throw limit_exceeded("the archive's list of members inflates to far more than the file holds");
  index_bytes_left_ -= bytes;
  if (std::string normal = normal_name(name); !normal.empty())
    members_.insert_or_assign(std::move(normal), std::move(member));
}

void MemberFiles::add_hard_link(std::string_view name, std::string_view earlier) {
  const auto found = members_.find(normal_name(earlier));
  if (found != members_.end()) add(name, found->second);
}

std::optional<std::string> MemberFiles::resolve(std::string_view path) const {
  const auto root = std::ranges::find_if(
      roots_, [&](const std::string& one) { return path == one || below(path, one, '/'); });
  if (root == roots_.end()) return std::nullopt;
  std::string name;
  std::vector<std::string_view> steps = split(path.substr(root->size()), '/');
  std::ranges::reverse(steps);
  for (int links = 0; !steps.empty();) {
    const std::string_view step = steps.back();
    steps.pop_back();
    if (step.empty() || step == ".") continue;
    if (step == ".." && name.empty()) return std::nullopt;
    std::string next = step == ".." ? std::string(parent_of(name, '/')) : child_of(name, step, '/');
    const auto found = members_.find(next);
    if (next.size() > limits::name_bytes) return std::nullopt;
    if (found == members_.end() || found->second.open) {
      name = std::move(next);
      continue;
    }
    const std::string& target = found->second.target;
    if (++links > limits::archive_links || target.starts_with('/')) return std::nullopt;
    const std::vector<std::string_view> more = split(target, '/');
    steps.insert(steps.end(), more.rbegin(), more.rend());
  }
  return name;
}

FileType MemberFiles::type(const std::string& path) {
  const std::optional<std::string> name = resolve(path);
  if (!name) return FileType::missing;
  if (members_.contains(*name)) return FileType::file;
  const auto first = members_.lower_bound(*name + '/');
  const bool holds_any = first != members_.end() && below(first->first, *name, '/');
  return name->empty() || holds_any ? FileType::directory : FileType::missing;
}

std::vector<std::string> MemberFiles::list(const std::string& path) {
  std::vector<std::string> names;
  const std::optional<std::string> folder = resolve(path);
  if (!folder) return names;
  const std::string prefix = folder->empty() ? "" : *folder + '/';
  for (auto next = members_.lower_bound(prefix);
       next != members_.end() && next->first.starts_with(prefix); ++next) {
    const std::string_view rest = std::string_view(next->first).substr(prefix.size());
    const std::string_view name = rest.substr(0, rest.find('/'));
    if (names.empty() || names.back() != name) names.emplace_back(name);
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

SourcePtr MemberFiles::open(const std::string& path) {
  const std::optional<std::string> name = resolve(path);
  const auto found = name ? members_.find(*name) : members_.end();
  if (found == members_.end()) throw not_found("the archive holds no such file").in_file(path);
  const std::scoped_lock lock(mutex_);
  SourcePtr& file = opened_[&found->second];
  if (!file) file = within_file(path, [&] { return found->second.open(path); });
  return file;
}

std::unique_ptr<Sink> MemberFiles::create(const std::string& path, std::uint64_t /*size*/) {
  throw read_only(path);
}

bool MemberFiles::make_directory(const std::string& path) { throw read_only(path); }

void MemberFiles::rename(const std::string& from, const std::string& /*to*/) {
  throw read_only(from);
}

bool MemberFiles::remove(const std::string& /*path*/) { return false; }

void MemberFiles::sync_directory(const std::string& /*path*/) {}

FileLock MemberFiles::try_lock(const std::string& path) { throw read_only(path); }

std::optional<std::uint64_t> MemberFiles::free_space(const std::string& /*directory*/) { return 0; }

}  // namespace tensorgraft::archive
