/* Writes new files from start to end. One window is filled while the one before goes to the disk.
 */
#ifndef SV_RECOVERY_CONVERT_OUTPUT_H
#define SV_RECOVERY_CONVERT_OUTPUT_H

#include "store/io/backend.h"

typedef struct sv_output sv_output;

/* No file will have more than `size_bound` bytes. */
sv_status sv_output_new(const char *folder, uint64_t size_bound, sv_output **output);
/* Also removes a file that was begun and not finished. */
void sv_output_free(sv_output *output);

sv_status sv_output_begin(sv_output *output, const char *name, uint64_t size);
/* Room for the file's next bytes. Its capacity is a multiple of SV_IO_ALIGNMENT. */
sv_status sv_output_window(sv_output *output, uint8_t **window, size_t *capacity);
/* Starts writing the window's first `size` bytes: a multiple of SV_IO_ALIGNMENT, but at the end. */
sv_status sv_output_submit(sv_output *output, size_t size);
/* Copies and submits, under the same rule. */
sv_status sv_output_append(sv_output *output, sv_view bytes);
/* The file is durable on return. */
sv_status sv_output_finish(sv_output *output);

#endif
