package oci

import (
	"encoding/binary"
	"net/http"
	"strings"
	"testing"
)

var asOllama = []string{"Accept", dockerManifest}

// ggufOf returns a file with no tensors, of the type Q8_0.
func ggufOf(architecture string) string {
	le := binary.LittleEndian
	text := func(b []byte, s string) []byte { return append(le.AppendUint64(b, uint64(len(s))), s...) }
	b := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte("GGUF"), 3), 0), 2)
	b = text(le.AppendUint32(text(b, "general.architecture"), 8), architecture)
	return string(le.AppendUint32(le.AppendUint32(text(b, "general.file_type"), 4), 7))
}

func TestOllamaGetsTheModelAndWhatGoesWithIt(t *testing.T) {
	s := newSite(t)
	s.add("m", "m.gguf", ggufOf("llama"), "mmproj-F16.gguf", ggufOf("half"), "mmproj-Q8_0.gguf", ggufOf("clip"), "imatrix.gguf", ggufOf("none"),
		"template", "{{ .Prompt }}", "params", "{}", "system", "", "LICENSE.txt", "free", "README.md", "hello", "sub/template", "other")
	text, m := s.fetch("library/m/manifests/latest", asOllama...), s.manifest("m/manifests/latest", asOllama...)
	want := []string{"model", ggufOf("llama"), "projector", ggufOf("half"), "license", "free", "params", "{}", "template", "{{ .Prompt }}"}
	if len(m.Layers) != len(want)/2 || m.MediaType != dockerManifest {
		t.Fatalf("the manifest is %s", text)
	}
	for i, layer := range m.Layers {
		if layer.MediaType != ollamaLayer+want[2*i] || s.fetch("m/blobs/"+layer.Digest.String()) != want[2*i+1] {
			t.Errorf("the %s is %+v", want[2*i], layer)
		}
	}
	s.restart()
	path := "m/blobs/" + m.Config.Digest.String()
	if got := s.fetch(path); got != `{"model_format":"gguf","model_family":"llama","model_families":["llama"],"model_type":"","file_type":"Q8_0"}` {
		t.Errorf("the config is %s", got)
	}
	if got := s.do(http.MethodGet, path).Header().Get("Location"); got != "./"+m.Config.Digest.String() {
		t.Errorf("the location is %q", got)
	}
	s.restart()
	if got := s.fetch("m/manifests/" + sumOf(text)); got != text {
		t.Errorf("by digest, the manifest is %s", got)
	}
	if m := s.manifest("m/manifests/latest", "Accept", dockerManifest+", application/vnd.oci.image.manifest.v1+json"); m.ArtifactType != packArtifact {
		t.Errorf("a client that takes both gets %+v", m)
	}
}

func TestOllamaChoosesAmongSeveralModels(t *testing.T) {
	s := newSite(t)
	root := s.add("m:v1-rc", "m-Q4_K_M.gguf", ggufOf("q4"), "m-F16.gguf", ggufOf("f16"), "m-BF16.gguf", ggufOf("bf16"),
		"big/m.Q8_0.gguf", ggufOf("big"), "m.Q8_0.gguf", ggufOf("q8"), "m-Q6_K-00001-of-00002.gguf", ggufOf("a"), "m-Q6_K-00002-of-00002.gguf", ggufOf("b"))
	s.add("m:none", "config.json", "{}")
	s.add("m:text", "m.gguf", "GGUF\x01\x00\x00\x00 of the first version")
	s.add("m:v1", "a-Q2_K.gguf", ggufOf("q2"), "a-Q3_K_M-00001-of-00001.gguf", ggufOf("q3"))
	for tag, want := range map[string]string{
		"v1-rc": "q4", "v1-rc-f16": "f16", "v1-rc-BF16": "bf16", root[:8] + "-F16": "f16", "v1-rc-big-m.q8_0": "big", "v1-rc-m.q8_0": "q8", "Q2_K": "q2", "v1-q3_k_m": "q3",
	} {
		if got := s.manifest("m/manifests/"+tag, asOllama...).Layers[0].Digest.String(); got != sumOf(ggufOf(want)) {
			t.Errorf("%s is not the file %s", tag, want)
		}
	}
	for tag, want := range map[string]string{
		"v1": "a-q2_k, a-q3_k_m", "v1-rc-q8_0": "big-m.q8_0", "v1-rc-q6_k": "llama-gguf-split --merge", "none": "no GGUF", "text": "m.gguf: unsupported GGUF file",
	} {
		if got := s.wantError(http.StatusNotAcceptable, codeManifestUnknown, "m/manifests/"+tag, asOllama...); !strings.Contains(got, want) {
			t.Errorf("%s: %s", tag, got)
		}
	}
	for _, tag := range []string{"v9", "v1-"} {
		s.wantError(http.StatusNotFound, codeManifestUnknown, "m/manifests/"+tag, asOllama...)
	}
	s.wantError(http.StatusNotFound, codeManifestUnknown, "m/manifests/Q2_K")
	s.wantError(http.StatusNotFound, codeBlobUnknown, "m/blobs/"+sumOf("absent"))
}
