// Package acl opens a file to a list of users, or closes it to them.
package acl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const attribute = "system.posix_acl_access"

// Rights are permission bits for one user.
type Rights uint16

// The rights.
const (
	Enter Rights = 1
	Write Rights = 2
	Read  Rights = 4
	All          = Read | Write | Enter
)

// Restrict gives the file's owner one set of rights, those users another, and everyone else none.
func Restrict(path string, owner, users Rights, uids []int) error {
	return set(path, owner, users, 0, uids)
}

// Exclude gives those users no rights, the file's owner one set, and everyone else another.
func Exclude(path string, owner, others Rights, uids []int) error {
	return set(path, owner, 0, others, uids)
}

func set(path string, owner, users, others Rights, uids []int) error {
	uids = slices.DeleteFunc(slices.Clone(uids), func(uid int) bool { return uid == 0 || uid == os.Getuid() })
	if len(uids) == 0 {
		return Reset(path, os.FileMode(owner<<6|others<<3|others))
	}
	// The kernel's format: a version, then entries sorted by tag and id.
	const version, tagOwner, tagUser, tagGroup, tagMask, tagOther, noID = 2, 0x01, 0x02, 0x04, 0x10, 0x20, -1
	list := binary.LittleEndian.AppendUint32(nil, version)
	add := func(tag uint16, rights Rights, id int) {
		list = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(list, tag), uint16(rights))
		list = binary.LittleEndian.AppendUint32(list, uint32(id))
	}
	add(tagOwner, owner, noID)
	slices.Sort(uids)
	for _, uid := range slices.Compact(uids) {
		add(tagUser, users, uid)
	}
	add(tagGroup, others, noID)
	add(tagMask, users|others, noID) // with an empty mask the kernel would not look at the list
	add(tagOther, others, noID)
	if err := unix.Lsetxattr(path, attribute, list, 0); err != nil {
		return fmt.Errorf("setting the access list of %s: %w", path, err)
	}
	return nil
}

// Reset drops the access list, and gives the file a plain mode.
func Reset(path string, mode os.FileMode) error {
	if info, err := os.Lstat(path); err != nil || info.Mode()&os.ModeSymlink != 0 {
		return errors.Join(fmt.Errorf("%s is missing or is a link", path), err)
	}
	if err := unix.Lremovexattr(path, attribute); err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
		return fmt.Errorf("removing the access list of %s: %w", path, err)
	}
	return os.Chmod(path, mode)
}
