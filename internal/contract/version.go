package contract

import (
	"errors"
	"fmt"
	"strconv"
)

// contractOf finds, among the entries of one event type, the version that a row declares.
func contractOf(entries []*entry, declared []byte) (*contract, error) {
	number, err := strconv.ParseInt(string(declared), 10, 32)
	if err != nil || number < 1 {
		return nil, errors.New("its schema_version is not a whole number from 1")
	}
	version := int(number)
	// What is known comes first: a file that cannot be looked up must not hold back the rows of another.
	var open *entry
	for _, e := range entries {
		if e.version == version {
			return e.resolve(version)
		} else if c := e.cached(ofFile); c != nil && c.version == version {
			return c, nil
		} else if c := e.cached(version); c != nil {
			return c, nil
		} else if e.version == latest {
			open = e
		}
	}
	var postponed error
	for _, e := range entries {
		if e.version != ofFile {
			continue
		}
		if c, err := e.resolve(ofFile); err != nil {
			postponed = err
		} else if c.version == version {
			return c, nil
		}
	}
	switch {
	case open != nil:
		return open.resolveDeclared(version)
	case postponed != nil:
		return nil, postponed
	}
	return nil, fmt.Errorf("its type %q has no schema of version %d; add one to contracts.schemas", entries[0].Type, version)
}

// resolveDeclared blames the row for a version that its subject lacks, or one wrong
// number would stop all events. A registry without the whole subject is not the row's fault.
func (e *entry) resolveDeclared(version int) (*contract, error) {
	c, err := e.resolve(version)
	if !errors.Is(err, errMissing) {
		return c, err
	}
	newest, err := e.fetch(latest)
	switch {
	case err != nil:
		return nil, err
	case newest.version == version: // registered between the two requests
		return newest, nil
	}
	return nil, fmt.Errorf("the schema registry does not have %s, which it declares", describe(e.Subject, version))
}
