//! The spec reader: a tree of files in, resources and archives out.
