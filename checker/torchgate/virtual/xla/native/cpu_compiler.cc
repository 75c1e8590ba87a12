// Hands one program to OpenXLA's CPU compiler, for `partitioning.py`.
#include <cstring>

#include "tpu.h"

// Returns an error's message, or null. The caller is a process that ends straight afterwards.
extern "C" const char* tpu_run_compiler(const PJRT_Api* (*get_api)(), int64_t devices, char* module,
                                        size_t module_size, const char* options, size_t options_size) {
  const PJRT_Api* cpu = get_api();
  const char* option = "cpu_device_count";
  PJRT_NamedValue count{PJRT_NamedValue_STRUCT_SIZE, nullptr, option, strlen(option), PJRT_NamedValue_kInt64};
  count.int64_value = devices;
  count.value_size = 1;
  PJRT_Client_Create_Args create{PJRT_Client_Create_Args_STRUCT_SIZE, nullptr, &count, 1};
  PJRT_Error* error = cpu->PJRT_Client_Create(&create);
  if (!error) {
    PJRT_Program program{PJRT_Program_STRUCT_SIZE, nullptr, module, module_size, "hlo", 3};
    PJRT_Client_Compile_Args compile{
        PJRT_Client_Compile_Args_STRUCT_SIZE, nullptr, create.client, &program, options, options_size};
    error = cpu->PJRT_Client_Compile(&compile);
  }
  if (!error) return nullptr;
  PJRT_Error_Message_Args message{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error};
  cpu->PJRT_Error_Message(&message);
  return strndup(message.message, message.message_size);
}
