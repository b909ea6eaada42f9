/* Picking values out of S3's XML replies. */
#ifndef SV_STORE_S3_XML_H
#define SV_STORE_S3_XML_H

#include "format/memory.h"

#define SV_XML_TEXT_SIZE 4096

/* Hears the text of each element that has no others inside. `path` is like "Contents/Key". */
typedef sv_status (*sv_xml_visit_fn)(void *context, const char *path, const char *text);

/* SV_ERR_IO unless `xml` is one whole document, whose outermost element is `root`. */
sv_status sv_xml_read(sv_view xml, const char *root, sv_xml_visit_fn visit, void *context);
/* The text at `path`. It is empty if there is none, and after a failure. */
sv_status sv_xml_find(sv_view xml, const char *root, const char *path, char out[SV_XML_TEXT_SIZE]);

/* Appends `text` as the content of an element. */
void sv_xml_append_text(sv_buffer *out, const char *text);

#endif
