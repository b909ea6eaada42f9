#include "store/s3/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

typedef struct reader {
    XML_Parser parser;
    const char *root;
    sv_xml_visit_fn visit;
    void *context;
    sv_status status;
    char path[512]; /* each open element but the root, after a slash */
    size_t path_size;
    bool in_root, in_leaf;
    char text[SV_XML_TEXT_SIZE];
    size_t text_size;
} reader;

static void stop(reader *self, sv_status status) {
    self->status = status;
    if (status != SV_OK)
        XML_StopParser(self->parser, XML_FALSE);
}

static sv_status fail_reply(const reader *self, const char *why) {
    return sv_fail(SV_ERR_IO, "the reply is not S3's %s: %s", self->root, why);
}

static void on_start(void *context, const char *name, const char **attributes) {
    (void)attributes;
    reader *self = context;
    size_t size = strlen(name);
    if (self->status != SV_OK)
        return;
    if (!self->in_root) {
        self->in_root = true;
        if (strcmp(name, self->root) != 0)
            stop(self, fail_reply(self, "it is another kind of document"));
    } else if (self->path_size + size + 2 > sizeof self->path) {
        stop(self, fail_reply(self, "it is nested too deeply"));
    } else {
        self->path[self->path_size] = '/';
        memcpy(self->path + self->path_size + 1, name, size + 1);
        self->path_size += size + 1;
        self->in_leaf = true;
        self->text_size = 0;
    }
}

static void on_text(void *context, const char *text, int size) {
    reader *self = context;
    if (self->status != SV_OK || !self->in_leaf)
        return;
    if (self->text_size + (size_t)size >= sizeof self->text) {
        stop(self, fail_reply(self, "a value is too long"));
        return;
    }
    memcpy(self->text + self->text_size, text, (size_t)size);
    self->text_size += (size_t)size;
}

static void on_end(void *context, const char *name) {
    reader *self = context;
    if (self->status != SV_OK || self->path_size == 0)
        return;
    self->text[self->text_size] = '\0';
    if (self->in_leaf)
        stop(self, self->visit(self->context, self->path + 1, self->text));
    self->in_leaf = false;
    self->path_size -= strlen(name) + 1;
    self->path[self->path_size] = '\0';
}

/* S3 sends none, and one could define entities that expand without bound. */
static void on_doctype(void *context, const char *name, const char *system_id,
                       const char *public_id, int has_subset) {
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    stop(context, fail_reply(context, "it is another kind of document"));
}

sv_status sv_xml_read(sv_view xml, const char *root, sv_xml_visit_fn visit, void *context) {
    /* S3 keeps a slow reply alive with white space, which XML forbids before its declaration. */
    for (; xml.size > 0 && *xml.data <= ' '; xml.size--)
        xml.data++;
    reader self = {XML_ParserCreate(NULL), root, visit, context, .status = SV_OK};
    if (!self.parser)
        return sv_fail_memory();
    XML_SetUserData(self.parser, &self);
    XML_SetElementHandler(self.parser, on_start, on_end);
    XML_SetCharacterDataHandler(self.parser, on_text);
    XML_SetStartDoctypeDeclHandler(self.parser, on_doctype);
    int size = (int)SV_MIN(xml.size, INT_MAX);
    if (XML_Parse(self.parser, (const char *)xml.data, size, XML_TRUE) != XML_STATUS_OK &&
        self.status == SV_OK)
        self.status = fail_reply(&self, XML_ErrorString(XML_GetErrorCode(self.parser)));
    XML_ParserFree(self.parser);
    return self.status;
}

typedef struct search {
    const char *path;
    char *out;
} search;

static sv_status keep_match(void *context, const char *path, const char *text) {
    const search *wanted = context;
    if (strcmp(path, wanted->path) == 0)
        strcpy(wanted->out, text);
    return SV_OK;
}

sv_status sv_xml_find(sv_view xml, const char *root, const char *path, char out[SV_XML_TEXT_SIZE]) {
    *out = '\0';
    sv_status status = sv_xml_read(xml, root, keep_match, &(search){path, out});
    if (status != SV_OK)
        *out = '\0';
    return status;
}

void sv_xml_append_text(sv_buffer *out, const char *text) {
    for (; *text; text++) {
        const char *entity = *text == '&'   ? "&amp;"
                             : *text == '<' ? "&lt;"
                             : *text == '>' ? "&gt;"
                                            : NULL;
        sv_buffer_append(out, entity ? entity : text, entity ? strlen(entity) : 1);
    }
}
