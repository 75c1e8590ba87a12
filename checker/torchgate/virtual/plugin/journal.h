// What has happened on the virtual TPU, kept until `journal.py` asks. Any thread may call these.
#pragma once

#include <cstdint>

#include "program.h"

namespace torchgate::journal {

// Returns the program's number. The program must outlive the journal.
int64_t compile(const Program& program);
void execute(int64_t program, int64_t other_bytes);
void read(int64_t bytes);
void upload(int64_t bytes);

struct Occupancy {
  int64_t live = 0;
  int64_t peak = 0;  // with what running programs needed
};

void allocate(int device, int64_t bytes);
void reach(int device, int64_t bytes);
void reset_peak(int device);
Occupancy occupancy(int device);

}  // namespace torchgate::journal
