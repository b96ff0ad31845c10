#pragma once

#include "base/patterns/pattern.h"
