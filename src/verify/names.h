#pragma once

#include "model/port_names.h"
