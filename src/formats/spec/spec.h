#pragma once

#include "formats/reader.h"

/// The JSON that `ls --json` prints: names, dtypes and shapes without values.
namespace tensorgraft::spec {

FormatReader reader();

}  // namespace tensorgraft::spec
