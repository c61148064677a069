package backend

import "testing"

func TestClusterFileSystemsAreNetworked(t *testing.T) {
	for name, magic := range map[string]uint32{"PanFS": 0xAAD7AAEA, "OCFS2": 0x7461636F, "StorNext": 0xBEEFDEAD, "GFS2": 0x01161970, "NFS": 0x6969} {
		if !isNetworkedType(magic) {
			t.Errorf("hosts would share an index on %s", name)
		}
	}
	for name, magic := range map[string]uint32{"ext4": 0xEF53, "XFS": 0x58465342, "tmpfs": 0x01021994} {
		if isNetworkedType(magic) {
			t.Errorf("%s passes for a network file system", name)
		}
	}
}
