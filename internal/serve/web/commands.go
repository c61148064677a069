package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"mstore/internal/net/hub"
	"mstore/internal/serve/session"
	"mstore/merkle"
)

// A labelledCommand is a way to get a version.
type labelledCommand struct{ Label, Language, Text string }

// origin returns the server's URL as the browser reached it.
func origin(r *http.Request) string {
	if session.IsHTTPS(r) {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// command quotes its words for a POSIX shell. The host is the client's to choose.
func command(words ...string) string { return shellquote.Join(words...) }

// commandsFor returns those that fit a version. c is nil while the version's contents are being read.
// Python reads a string that %+q has quoted as Go does.
func commandsFor(server string, v resolvedVersion, c *contents, openToAll bool) []labelledCommand {
	commit := hub.CommitOf(v.Root)
	all := []labelledCommand{
		{"Into a folder", "sh", command("mstore", "pull", server, v.Ref(), "-o", "./"+path.Base(v.Model))},
		{"Into your store", "sh", command("mstore", "pull", server, v.Ref())},
		{"With hf", "sh", "HF_ENDPOINT=" + command(server, "hf", "download", v.Model, "--revision", commit)},
	}
	if c == nil {
		return all
	}
	if openToAll { // ollama cannot send a token
		all = append(all, ollamaCommands(server, v, c.files)...)
	}
	if len(c.sets) > 0 {
		set := ""
		if len(c.sets) > 1 && !slices.Contains(c.sets, "model") {
			set = fmt.Sprintf(", weight_set=%+q", c.sets[0])
		}
		all = append(all, labelledCommand{"In Python", "python", fmt.Sprintf("import mstore\ntensors = mstore.Store(%+q).load(%+q%s)", server, v.Ref(), set)})
	}
	if c.autoClass != "" {
		all = append(all, labelledCommand{"With transformers", "python", fmt.Sprintf(
			"import os\nos.environ[\"HF_ENDPOINT\"] = %+q  # before the import\nfrom transformers import %s\nmodel = %[2]s.from_pretrained(%+q, revision=%+q)",
			server, c.autoClass, v.Model, commit)})
	}
	return all
}

var (
	ollamaPart = regexp.MustCompile(`^\w[\w.-]{0,79}$`)
	ggufPart   = regexp.MustCompile(`-\d{5}-of-\d{5}$`)
)

// ollamaCommands returns one for each GGUF model that ollama can pull, named as docs/oci.md says.
func ollamaCommands(server string, v resolvedVersion, files []merkle.Entry) (all []labelledCommand) {
	const most = 30
	namespace, model, hasNamespace := strings.Cut(v.Model, "/")
	if !hasNamespace {
		namespace, model = "library", v.Model
	}
	namespace = strings.ReplaceAll(namespace, ".", "-")
	pull := []string{"ollama", "pull"}
	scheme, host, _ := strings.Cut(server, "://")
	if scheme == "http" {
		pull = append(pull, "--insecure")
	}
	var names []string
	for _, f := range files {
		name, isGGUF := strings.CutSuffix(strings.ToLower(f.Key), ".gguf")
		if base := path.Base(name); isGGUF && f.Size > 0 && !strings.HasPrefix(base, "imatrix") && !strings.Contains(base, "mmproj") {
			names = append(names, strings.ReplaceAll(name, "/", "-"))
		}
	}
	for _, name := range names {
		end := ""
		if len(names) > 1 {
			end = "-" + name
		}
		tag := v.Ref()[len(v.Model)+1:] + end
		if !ollamaPart.MatchString(tag) {
			tag = v.Root.Short() + end
		}
		if len(all) < most && !ggufPart.MatchString(name) && ollamaPart.MatchString(namespace) && ollamaPart.MatchString(model) && ollamaPart.MatchString(tag) {
			all = append(all, labelledCommand{"With ollama", "sh", command(append(pull, host+"/"+namespace+"/"+model+":"+tag)...)})
		}
	}
	return all
}

// autoClassOf returns the class of transformers that loads a version with its head, or "" if none would.
func (s *Site) autoClassOf(ctx context.Context, root merkle.ID, c *contents) string {
	var config struct {
		Type          string   `json:"model_type"`
		Architectures []string `json:"architectures"`
	}
	if !slices.Contains(c.sets, "model") && !slices.Contains(c.sets, "pytorch_model") {
		return ""
	}
	_, data, err := s.readStart(ctx, root, "config.json") // the file's own page tells of any damage
	if err != nil || json.Unmarshal(data, &config) != nil || config.Type == "" {
		return ""
	}
	architecture := strings.Replace(strings.Join(config.Architectures, " "), "LMHeadModel", "ForCausalLM", 1)
	for _, head := range strings.Fields("CausalLM MaskedLM SequenceClassification TokenClassification QuestionAnswering ImageClassification") {
		if strings.Contains(architecture, "For"+head) {
			return "AutoModelFor" + head
		}
	}
	return "AutoModel"
}
