#include "edit/substitution.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

/// PCRE2 knows only the spellings with a dollar sign.
std::string in_pcre2_syntax(std::string_view text) {
  std::string syntax;
  while (!text.empty()) {
    const char next = text.size() > 1 ? text[1] : '\0';
    std::size_t taken = 1;
    if (text[0] == '\\' && is_digit(next)) {
      taken = text.size() > 2 && is_digit(text[2]) ? 3 : 2;
      syntax += formatted("${{{}}}", text.substr(1, taken - 1));
    } else if (text.starts_with("\\g<") && contains(text, ">")) {
      taken = text.find('>') + 1;
      syntax += formatted("${{{}}}", text.substr(3, taken - 4));
    } else if ((text[0] == '\\' && contains("\\$./", {&next, 1})) || text.starts_with("$$")) {
      taken = 2;
      syntax += next == '$' ? "$$" : std::string(1, next);
    } else {
      syntax += text[0] == '$' && !is_digit(next) && next != '{' ? "$$" : text.substr(0, 1);
    }
    text.remove_prefix(taken);
  }
  return syntax;
}

}  // namespace

struct Substitution::Compiled {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match{nullptr,
                                                                       pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
  std::string output = std::string(limits::name_bytes + 1, '\0');
};

Substitution::Substitution(const std::string& pattern, std::string_view replacement)
    : compiled_(std::make_unique<Compiled>()), replacement_(in_pcre2_syntax(replacement)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled_->code.reset(pcre2_compile(units(pattern), pattern.size(),
                                      PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_DOLLAR_ENDONLY,
                                      &error, &offset, nullptr));
  if (!compiled_->code) {
    throw invalid_argument("bad regular expression {}: {}, at character {}", in_quotes(pattern),
                           message_of(error), offset);
  }
  compiled_->match.reset(pcre2_match_data_create_from_pattern(compiled_->code.get(), nullptr));
  pcre2_set_match_limit(compiled_->context.get(), limits::regex_steps);
}

Substitution::~Substitution() = default;

std::optional<std::string> Substitution::apply(std::string_view text) const {
  std::string& output = compiled_->output;
  PCRE2_SIZE size = output.size();
  const int count =
      pcre2_substitute(compiled_->code.get(), units(text), text.size(), 0,
                       PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_UNSET_EMPTY,
                       compiled_->match.get(), compiled_->context.get(), units(replacement_),
                       replacement_.size(), reinterpret_cast<PCRE2_UCHAR*>(output.data()), &size);
  if (count == PCRE2_ERROR_MATCHLIMIT || count == PCRE2_ERROR_NOMEMORY) {
    throw limit_exceeded("on {} the regular expression takes too long, or gives too long a name",
                         in_quotes(text));
  }
  if (count == PCRE2_ERROR_NOSUBSTRING) {
    throw invalid_argument("the replacement names a group that the regular expression lacks");
  }
  if (count < 0) throw invalid_argument("bad replacement: {}", message_of(count));
  return count == 0 ? std::nullopt : std::optional(output.substr(0, size));
}

}  // namespace tensorgraft
