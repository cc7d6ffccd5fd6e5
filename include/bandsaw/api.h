// Attributes of the library's declarations.
#ifndef BANDSAW_API_H
#define BANDSAW_API_H

#define SAW_API __attribute__((visibility("default")))
#define SAW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#ifdef __cplusplus
#define SAW_C_LINKAGE extern "C"
#define SAW_BEGIN_DECLARATIONS extern "C" {
#define SAW_END_DECLARATIONS }
#else
#define SAW_C_LINKAGE
#define SAW_BEGIN_DECLARATIONS
#define SAW_END_DECLARATIONS
#endif

#endif
