"""The tables of Blum et al. 2018 and Zhang et al. 2021, from training to figures."""
