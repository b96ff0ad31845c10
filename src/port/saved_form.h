#pragma once

#include <map>
#include <string>

#include "port/port.h"

namespace tensorgraft::porting {

/// A live model as its library saves it, which may be under other names or in other pieces.
struct SavedForm {
  Checkpoint weights;
  /// For each saved tensor that is a live one as it is, the live one's name.
  std::map<std::string, std::string> live_names;
};

/// Makes the rules of a port from `live` serve its saved form too, if that is another.
void serve_saved_form(Port& port, const Checkpoint& live, const SavedForm& saved);

}  // namespace tensorgraft::porting
