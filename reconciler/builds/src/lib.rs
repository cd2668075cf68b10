//! The build manager: source Packages in, deployment archives out.
