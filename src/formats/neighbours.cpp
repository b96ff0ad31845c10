#include "formats/neighbours.h"

#include <algorithm>

#include "base/names.h"
#include "base/url.h"
#include "checkpoint/attachments.h"
#include "formats/folder_files.h"
#include "formats/folder_weights.h"

namespace tensorgraft {
namespace {

std::vector<Attachment> attached_tokenizer(const Traits& traits) {
  std::vector<Attachment> files =
      traits.attachments ? traits.attachments->files : std::vector<Attachment>();
  std::erase_if(files,
                [](const Attachment& file) { return file.kind != Attachment::Kind::tokenizer; });
  return files;
}

}  // namespace

std::optional<Path> folder_of(const Traits& traits) {
  if (traits.folder) return *traits.folder;
  if (traits.archive) return traits.archive->with_text(traits.path).absolute().parent();
  // Only a folder keeps the credentials of its URL.
  if (traits.path.empty() || is_url(traits.path)) return std::nullopt;
  return Path(traits.path).absolute().parent();
}

std::optional<Path> tokenizer_folder_of(const Traits& traits) {
  const std::vector<Attachment> attached = attached_tokenizer(traits);
  return attached.empty() ? folder_of(traits) : std::get<Path>(attached[0].content).parent();
}

std::vector<std::string> tokenizer_files(const Traits& traits) {
  std::vector<std::string> names;
  for (const Attachment& file : attached_tokenizer(traits)) names.push_back(file.name);
  if (!names.empty() || !traits.folder) return names;
  for (const std::string& file : traits.side_files) {
    const std::string_view name = last_segment(file, '/');
    if (model_folder::is_tokenizer_file(name)) names.emplace_back(name);
  }
  for (std::string& name : model_folder::files_named_by_configs(*traits.folder)) {
    if (name.starts_with("tokenization_") || name.starts_with("additional_chat_templates/"))
      names.push_back(std::move(name));
  }
  return names;
}

void take_tokenizer(const Traits& from, Traits& to) {
  const std::vector<std::string> names = tokenizer_files(from);
  if (!from.folder || !to.folder || std::ranges::none_of(names, model_folder::holds_tokens)) return;
  Attachments attachments = to.attachments ? *to.attachments : Attachments();
  std::erase_if(attachments.files,
                [](const Attachment& file) { return file.kind == Attachment::Kind::tokenizer; });
  for (const std::string& name : names)
    attachments.files.push_back({Attachment::Kind::tokenizer, name, from.folder->child(name)});
  to.attachments = std::make_shared<const Attachments>(std::move(attachments));
  std::erase_if(to.side_files, [](const std::string& file) {
    return model_folder::is_tokenizer_file(last_segment(file, '/'));
  });
}

void leave_out_adapter_config(Traits& traits) {
  std::erase_if(traits.side_files, [](const std::string& file) {
    return last_segment(file, '/') == model_folder::adapter_config_name;
  });
}

}  // namespace tensorgraft
