//! Seeded random graphs, compiled for every CPU and held against the graph interpreter.

mod attention;
mod blocks;
mod case;
mod check;
mod compact;
mod flow;
mod functions;
mod graphs;
mod indexing;
mod layers;
mod open;
mod schedules;
mod sharing;
mod tiles;
