#pragma once

// The whole public API.
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/checkpoint_reader.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/dtype.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/embeddings.h"
#include "tensorgraft/error.h"
#include "tensorgraft/files.h"
#include "tensorgraft/graft.h"
#include "tensorgraft/inspect.h"
#include "tensorgraft/job.h"
#include "tensorgraft/match.h"
#include "tensorgraft/shape.h"
#include "tensorgraft/tensor.h"
#include "tensorgraft/values.h"
#include "tensorgraft/verify.h"
